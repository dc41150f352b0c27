"""Take one set from a user's precomputed features."""

import sys

sys.path.insert(0, snakemake.scriptdir)  # ahead of any installed copy

from frozencal.runtime.job import job

with job(snakemake.log[0]):
    from frozencal.data.precomputed import write_precomputed

    write_precomputed(output=snakemake.output[0], **snakemake.params.arguments)
