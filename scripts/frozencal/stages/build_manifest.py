"""Read, check and split a dataset."""

import sys
from dataclasses import replace
from pathlib import Path

from frozencal.data.build import build_manifest, summary
from frozencal.data.manifest import write_manifest
from frozencal.data.source import Source


def run(
    output: Path,
    *,
    name: str,
    source: Source,
    root: str | None = None,
    planned: str | None = None,
    threads: int = 1,
) -> None:
    """`root` holds a catalogue dataset. `planned` is the fingerprint behind the output's key."""
    source = replace(source, root=root or source.root)
    manifest = build_manifest(source, output.with_suffix(""), planned=planned, threads=threads)
    write_manifest(output, manifest)
    print(summary(name, manifest), file=sys.__stderr__, flush=True)  # before the expensive work
