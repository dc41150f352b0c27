"""Read, check and split a dataset."""

import sys

sys.path.insert(0, snakemake.scriptdir)  # ahead of any installed copy

from frozencal.runtime.job import job

with job(snakemake.log[0]):
    from frozencal.data.build import build_manifest

    found = build_manifest(
        output=snakemake.output[0], threads=snakemake.threads, **snakemake.params.arguments
    )
    print(found, file=sys.__stderr__, flush=True)  # at once, before the expensive work
