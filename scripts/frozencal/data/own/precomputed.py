"""One set of a user's feature file, as the encoders would give it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from frozencal.arrays import Array, Streamed
from frozencal.data.manifest import Manifest
from frozencal.data.own.feature_files import FeatureFile, open_feature_file
from frozencal.data.problems import Problems
from frozencal.features import unit_parts
from frozencal.findings import Finding


@dataclass(frozen=True)
class Precomputed:
    values: Streamed
    final_width: int
    head: tuple[Array, Array] | None
    warnings: list[Finding]


def read_precomputed(selected: Manifest, *, normalize: bool = False) -> Precomputed:
    """The manifest's rows. `normalize` scales the final and middle parts to unit length."""
    source = selected.feature_source
    assert source
    file = open_feature_file(source, Problems(source.path))
    rows = selected.rows["row"].to_numpy()
    shape = len(rows), file.width("x") + file.width("mid")
    head, warnings = file.head(), selected.warnings
    if head and normalize:
        head = None
        warnings = [*warnings, Finding("head_unused")]
    values = Streamed(shape, np.float32, _selected_pieces(file, rows, normalize))
    return Precomputed(values, file.width("x"), head, warnings)


def _selected_pieces(file: FeatureFile, rows: Array, normalize: bool) -> Iterator[Array]:
    """`rows` ascend, since a feature file's manifest keeps the file's order."""
    start = 0
    for piece in file.pieces():
        first, last = np.searchsorted(rows, [start, start + len(piece)])
        values = piece[rows[first:last] - start]
        yield unit_parts(values, file.width("x")) if normalize else values
        if last == len(rows):
            return
        start += len(piece)
