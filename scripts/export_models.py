"""Export the recommended models."""

import sys

sys.path.insert(0, snakemake.scriptdir)  # ahead of any installed copy

from frozencal.runtime.job import job

with job(snakemake.log[0]):
    from frozencal.serving.export import export_models

    export_models(output=snakemake.output[0], **snakemake.params.arguments)
