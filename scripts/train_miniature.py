"""Train the demo's miniature CLIP."""

import sys

sys.path.insert(0, snakemake.scriptdir)  # ahead of any installed copy

from frozencal.runtime.job import job

with job(snakemake.log[0], gpu=True):
    from frozencal.prompting.miniature import train_miniature

    train_miniature(
        output_dir=snakemake.output[0], threads=snakemake.threads, **snakemake.params.arguments
    )
