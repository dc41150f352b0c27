"""Keep a manifest's training rows, so that what trains on them cannot see the rest."""

import sys

sys.path.insert(0, snakemake.scriptdir)  # ahead of any installed copy

from frozencal.runtime.job import job

with job(snakemake.log[0]):
    from frozencal.data.manifest import read_manifest, write_manifest
    from frozencal.data.rows import select_rows

    manifest = read_manifest(snakemake.input[0])
    write_manifest(snakemake.output[0], select_rows(manifest, splits=["train"]))
