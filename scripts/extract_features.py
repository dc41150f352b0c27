"""Encode one set of images."""

import sys

sys.path.insert(0, snakemake.scriptdir)  # ahead of any installed copy

from frozencal.runtime.job import job

with job(snakemake.log[0], gpu=True):
    from frozencal.backbones.extract import extract_features

    extract_features(
        output=snakemake.output[0], threads=snakemake.threads, **snakemake.params.arguments
    )
