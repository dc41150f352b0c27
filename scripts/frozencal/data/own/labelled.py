"""Labelled images for a model to be scored or recalibrated on."""

import os
from dataclasses import dataclass
from typing import Any

from frozencal.data.own.readers import read_source
from frozencal.data.source import Source
from frozencal.files import PathLike
from frozencal.findings import Finding


@dataclass(frozen=True)
class Labelled:
    paths: list[str]
    labels: list[str]
    groups: list[str]  # "" where there is none
    warnings: list[Finding]


def list_labelled(path: PathLike, **keys: Any) -> Labelled:
    """Every image of a folder or table, whatever its split. `keys` are those of a dataset."""
    place: dict[str, Any] = {"table" if os.path.isfile(path) else "folder": str(path)}
    given = {key: value for key, value in keys.items() if value is not None}
    listing = read_source(Source(test_only=True, **place, **given))
    listing.problems.stop_if_any()
    return Labelled(
        paths=[entry.image for entry in listing.entries],
        labels=[entry.label for entry in listing.entries],
        groups=[entry.group for entry in listing.entries],
        warnings=listing.problems.warnings,
    )
