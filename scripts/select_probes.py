"""Choose each objective's configuration on validation scores."""

import sys

sys.path.insert(0, snakemake.scriptdir)  # ahead of any installed copy

from frozencal.runtime.job import job

with job(snakemake.log[0]):
    from frozencal.analysis.selection import select

    select(output=snakemake.output[0], **snakemake.params.arguments)
