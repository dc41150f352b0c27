"""Label a folder of new images with a recommended model."""

import sys

sys.path.insert(0, snakemake.scriptdir)  # ahead of any installed copy

from frozencal.runtime.job import job

with job(snakemake.log[0], gpu=True):
    from frozencal.serving.labelling import label_images

    label_images(output=snakemake.output[0], **snakemake.params.arguments)
