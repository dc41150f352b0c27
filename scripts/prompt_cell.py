"""Train one prompt."""

import sys

sys.path.insert(0, snakemake.scriptdir)  # ahead of any installed copy

from frozencal.runtime.job import job

with job(snakemake.log[0], gpu=True):
    from frozencal.prompting.cell import run_prompt_cell

    run_prompt_cell(output=snakemake.output[0], **snakemake.params.arguments)
