"""Pack all that rebuilding the tables and figures takes."""

import sys

sys.path.insert(0, snakemake.scriptdir)  # ahead of any installed copy

from frozencal.runtime.job import job

with job(snakemake.log[0]):
    from frozencal.storage.archive import pack_archive

    pack_archive(output=snakemake.output[0], **snakemake.params.arguments)
