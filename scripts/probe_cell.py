"""Train one objective's whole grid for one seed."""

import sys

sys.path.insert(0, snakemake.scriptdir)  # ahead of any installed copy

from frozencal.runtime.job import job

with job(snakemake.log[0], gpu=True):
    from frozencal.probing.cell import run_cell

    run_cell(output=snakemake.output[0], **snakemake.params.arguments)
