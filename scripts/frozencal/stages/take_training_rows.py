"""Keep a manifest's training rows, so that what trains on them cannot see the rest."""

from frozencal.data.manifest import read_manifest, select_rows, write_manifest


def run(output: str, *, manifest: str) -> None:
    write_manifest(output, select_rows(read_manifest(manifest), splits=["train"]))
