"""Keep a manifest's training rows, so that what trains on them cannot see the rest."""

from typing import Any

from frozencal.data.manifest import read_manifest, write_manifest
from frozencal.data.rows import select_rows


def run(output: str, **arguments: Any) -> None:
    manifest = read_manifest(arguments["manifest"])
    write_manifest(output, select_rows(manifest, splits=["train"]))
