"""Write the features of one set of images, encoding those that no shard holds."""

import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from frozencal.backbones.extract import Extraction, Folders
from frozencal.backbones.stored import Weights, read_weights
from frozencal.backbones.versions import installed_versions
from frozencal.backbones.views import ShownImages, View
from frozencal.data.manifest import Manifest, read_manifest
from frozencal.data.rows import RowSelection, select_rows
from frozencal.errors import DamagedFileError, InputError
from frozencal.records.arrays import Array, Streamed
from frozencal.records.extraction import Shards
from frozencal.records.features import unit_parts
from frozencal.storage.features import write_features
from frozencal.storage.files import Record
from frozencal.storage.keys import digest

if TYPE_CHECKING:
    from frozencal.backbones.encoder import Encoder

_NAME_LENGTH = 12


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
    selected = read_selected(manifest, selection, trained_on)
    stored = read_weights(weights)
    head = _own_head(stored, len(selected.classes), normalize) if use_head else None
    extraction = extraction_of(selected, weights, options, view, shards, device, threads)
    cached = extraction.fill()
    if head is not None and head[0].shape[1] != cached.final_width:
        raise _no_head(stored, "its classifier does not read the pooled features alone")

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
        shards=str(extraction.folders.own),
    )


def read_selected(manifest: str, selection: RowSelection, trained_on: str | None) -> Manifest:
    """Deep images are shown as in the dataset that the model is `trained_on`, if given."""
    selected = select_rows(read_manifest(manifest), **vars(selection))
    return selected.rendered_as(read_manifest(trained_on).rendering) if trained_on else selected


def extraction_of(
    selected: Manifest,
    weights: str,
    options: Record,
    view: View,
    shards: Shards,
    device: str,
    threads: int,
) -> Extraction:
    stored = read_weights(weights)
    content, versions = _content_of(stored), installed_versions(stored.library)
    # By the weights' content and not their key, which changes with the code that stores them.
    encoding = Path(shards.folder, digest([content, options])[:_NAME_LENGTH])
    own = encoding / digest([shards.code, versions])[:_NAME_LENGTH]
    earlier = sorted(set(encoding.glob("*/")) - {own}, key=lambda each: -each.stat().st_mtime)
    released = [
        Path(folder)
        for file, folder in shards.released.items()
        if file == weights or _holds(file, content)
    ]
    renderer = digest([shards.rendering_code, versions["pillow"]])[:_NAME_LENGTH]

    @cache
    def encoder() -> "Encoder":
        from frozencal.backbones.encoder import load_encoder

        return load_encoder(weights, options, device)

    return Extraction(
        ShownImages(selected, view, stored.preprocessing.with_options(options)),
        Folders(own, renderer, earlier, released),
        encoder,
        threads,
    )


def _content_of(weights: Weights) -> str:
    described = [weights.library, weights.architecture, vars(weights.preprocessing)]
    content = hashlib.sha256(digest(described).encode())
    for name, array in sorted(weights.state.items()):
        content.update(f"{name}{array.shape}".encode())
        content.update(np.ascontiguousarray(array).data)
    return content.hexdigest()


def _holds(weights: str, content: str) -> bool:
    try:
        return _content_of(read_weights(weights)) == content
    except (FileNotFoundError, DamagedFileError):
        return False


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
