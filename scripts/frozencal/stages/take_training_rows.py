"""Keep a manifest's training rows, so that what trains on them cannot see the rest."""

from frozencal.data.manifest import read_manifest, write_manifest
from frozencal.data.rows import select_rows


def run(output: str, *, manifest: str) -> None:
    write_manifest(output, select_rows(read_manifest(manifest), splits=["train"]))
