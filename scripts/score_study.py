"""Calibrate and score a study's predictions."""

import sys

sys.path.insert(0, snakemake.scriptdir)  # ahead of any installed copy

from frozencal.runtime.job import job

with job(snakemake.log[0]):
    from frozencal.analysis.scoring import score_study

    score_study(output=snakemake.output[0], **snakemake.params.arguments)
