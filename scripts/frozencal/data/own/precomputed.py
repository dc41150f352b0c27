"""One set of a user's feature file, in the format that the encoders write."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from frozencal.data.manifest import read_manifest
from frozencal.data.own.feature_files import FeatureFile, open_feature_file
from frozencal.data.rows import select_rows
from frozencal.records.arrays import Array, Streamed
from frozencal.records.features import unit_parts
from frozencal.storage.features import write_features
from frozencal.storage.files import PathLike


def write_precomputed(
    manifest: PathLike,
    output: PathLike,
    *,
    selection: Mapping[str, Any],
    normalize: bool = False,
) -> None:
    """Copy the selected rows. `normalize` scales the final and middle parts to unit length."""
    selected = select_rows(read_manifest(manifest), **selection)
    file = open_feature_file(selected.rows["image"].iloc[0])
    rows = selected.rows["row"].to_numpy()
    shape = len(rows), file.width("x") + file.width("mid")
    head, warnings = file.head(), selected.warnings
    if head and normalize:
        head = None
        warnings = [*warnings, "head_weight was not used: it does not fit normalised features."]
    write_features(
        output,
        Streamed(shape, np.float32, _selected_pieces(file, rows, normalize)),
        file.width("x"),
        selected.examples(),
        class_names=selected.class_names,
        head=head,
        warnings=warnings,
    )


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
