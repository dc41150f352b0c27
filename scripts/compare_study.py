"""Test the differences between a study's methods."""

import sys

sys.path.insert(0, snakemake.scriptdir)  # ahead of any installed copy

from frozencal.runtime.job import job

with job(snakemake.log[0]):
    from frozencal.analysis.significance import compare_study

    compare_study(output=snakemake.output[0], **snakemake.params.arguments)
