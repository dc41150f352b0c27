"""Read, check and split a dataset."""

import sys
from typing import Any

from frozencal.data.build import build_manifest


def run(output: str, *, threads: int, **arguments: Any) -> None:
    found = build_manifest(output=output, threads=threads, **arguments)
    print(found, file=sys.__stderr__, flush=True)  # at once, before the expensive work
