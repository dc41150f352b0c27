"""Train a same-domain CNN, resuming from the state kept beside its output."""

import sys

sys.path.insert(0, snakemake.scriptdir)  # ahead of any installed copy

from frozencal.runtime.job import job

with job(snakemake.log[0], gpu=True):
    from frozencal.backbones.cnn_training import train_cnn

    output = snakemake.output[0]
    state_dir = output.removesuffix(".safetensors")
    train_cnn(
        output=output, state_dir=state_dir, threads=snakemake.threads, **snakemake.params.arguments
    )
