"""Store a backbone in one file that works offline."""

import sys

sys.path.insert(0, snakemake.scriptdir)  # ahead of any installed copy

from frozencal.runtime.job import job

with job(snakemake.log[0]):
    from frozencal.backbones.weights import store_weights

    store_weights(output=snakemake.output[0], **snakemake.params.arguments)
