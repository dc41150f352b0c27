"""From a set of a manifest's rows and a weights file to the shards that hold its features."""

import hashlib
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from frozencal.backbones.extract import Extraction, Folders
from frozencal.backbones.stored import Weights, read_weights
from frozencal.backbones.versions import installed_versions
from frozencal.backbones.views import ShownImages, View
from frozencal.data.manifest import Manifest, read_manifest
from frozencal.data.rows import RowSelection, select_rows
from frozencal.errors import DamagedFileError
from frozencal.records.extraction import Shards
from frozencal.storage.files import Record
from frozencal.storage.keys import digest

if TYPE_CHECKING:
    from frozencal.backbones.encoder import Encoder

_NAME_LENGTH = 12


@dataclass(frozen=True)
class ImageSet:
    manifest: str
    selection: RowSelection
    view: View
    trained_on: str | None = None  # another dataset's manifest, whose deep images set the look

    def read(self) -> Manifest:
        selected = select_rows(read_manifest(self.manifest), **vars(self.selection))
        if self.trained_on:
            return selected.rendered_as(read_manifest(self.trained_on).rendering)
        return selected


class SetEncoder:
    """One backbone with one set of options. Its network is loaded at most once."""

    def __init__(
        self, weights: str, options: Record, shards: Shards, device: str, threads: int
    ) -> None:
        self.weights = read_weights(weights)
        self.folders = _folders(weights, self.weights, options, shards)
        self._preprocessing = self.weights.preprocessing.with_options(options)
        self._encoder = cache(partial(_load_encoder, weights, options, device))
        self._threads = threads

    def extraction(self, rows: Manifest, view: View) -> Extraction:
        images = ShownImages(rows, view, self._preprocessing)
        return Extraction(images, self.folders, self._encoder, self._threads)


def _load_encoder(weights: str, options: Record, device: str) -> "Encoder":
    from frozencal.backbones.encoder import load_encoder  # imports torch

    return load_encoder(weights, options, device)


def _folders(path: str, weights: Weights, options: Record, shards: Shards) -> Folders:
    content, versions = _content_of(weights), installed_versions(weights.library)
    # By the weights' content and not their key, which changes with the code that stores them.
    encoding = Path(shards.folder, digest([content, options])[:_NAME_LENGTH])
    own = encoding / digest([shards.code, versions])[:_NAME_LENGTH]
    earlier = sorted(set(encoding.glob("*/")) - {own}, key=lambda each: -each.stat().st_mtime)
    released = [
        Path(folder)
        for file, folder in shards.released.items()
        if file == path or _holds(file, content)
    ]
    renderer = digest([shards.rendering_code, versions["pillow"]])[:_NAME_LENGTH]
    return Folders(own, renderer, earlier, released)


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
