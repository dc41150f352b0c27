"""Take one verified file from an archive."""

import sys

sys.path.insert(0, snakemake.scriptdir)  # ahead of any installed copy

from frozencal.runtime.job import job

with job(snakemake.log[0]):
    from frozencal.storage.archive import unpack_member

    unpack_member(output=snakemake.output[0], **snakemake.params.arguments)
