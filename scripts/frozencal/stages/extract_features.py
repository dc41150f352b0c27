"""Gather one set's features from the shards, encoding any image that they lack."""

from collections.abc import Sequence

import numpy as np

from frozencal.arrays import Array, Streamed
from frozencal.backbones.extraction import ImageSet, SetEncoder, Shards
from frozencal.backbones.views import View
from frozencal.backbones.weights import Weights
from frozencal.data.manifest import RowSelection
from frozencal.errors import InputError
from frozencal.features import unit_parts, write_features
from frozencal.files import Record


def run(
    output: str,
    *,
    manifest: str,
    selection: RowSelection,
    weights: str,
    options: Record,
    view: View,
    shards: Shards,
    trained_on: str | None = None,
    normalize: bool = False,
    use_head: bool = False,
    parts: Sequence[str] = (),  # jobs that have filled the shards before
    device: str = "auto",
    threads: int = 1,
) -> None:
    selected = ImageSet(manifest, selection, view, trained_on).read()
    encoder = SetEncoder(weights, options, shards, device, threads)
    head = _own_head(encoder.weights, len(selected.classes), normalize) if use_head else None
    cached = encoder.extraction(selected, view).fill()
    if head is not None and head[0].shape[1] != cached.final_width:
        raise _no_head(encoder.weights, "its classifier does not read the pooled features alone")

    pieces = cached.pieces()
    if normalize:
        pieces = (unit_parts(piece, cached.final_width) for piece in pieces)
    copies = (view.views,) if view.kind == "augmented" else ()
    write_features(
        output,
        Streamed((*copies, len(selected.rows), cached.width), np.float32, pieces),
        cached.final_width,
        selected.examples(),
        class_names=selected.class_names,
        head=head,
        warnings=selected.warnings,
        shards=str(encoder.folders.own),
    )


def _own_head(stored: Weights, classes: int, normalize: bool) -> tuple[Array, Array]:
    if stored.head is None:
        raise _no_head(stored, "its weights hold no linear classifier")
    if len(stored.head[1]) != classes:
        raise _no_head(stored, f"it has {len(stored.head[1])} classes and the dataset {classes}")
    if normalize:
        raise _no_head(stored, "it was trained on features that were not normalised")
    return stored.head


def _no_head(stored: Weights, reason: str) -> InputError:
    return InputError(
        f"Probes cannot start from the classifier of {stored.model}: {reason}. "
        "Check the backbone's settings, or let the probes start from class prototypes."
    )
