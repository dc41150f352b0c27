"""From the images that a model is given to the features that its head takes."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from frozencal.arrays import Array
from frozencal.data.folders import UnreadableImageError, list_images
from frozencal.data.images import Rendering, open_image, upright_rgb
from frozencal.data.names import folded
from frozencal.data.reading import Labelled, list_labelled
from frozencal.errors import InputError, did_you_mean
from frozencal.files import PathLike, file_digest
from frozencal.findings import Finding, warn
from frozencal.model.folder import BACKBONE_FILE, Card, require
from frozencal.progress import Progress

if TYPE_CHECKING:
    from frozencal.backbones.encoder import Encoder

IMAGES_AT_ONCE = 128

Picture = PathLike | Image.Image
Pictures = Picture | Iterable[Picture]

READING_KEYS = frozenset(
    [
        "root",
        "columns",
        "encoding",
        "exclude",
        "group_pattern",
        "domain_folders",
        "unreadable",
        "classes",
        "masks",
    ]
)


def listed(images: Pictures) -> list[Picture]:
    """With each folder replaced by its images."""
    given = [images] if isinstance(images, str | Path | Image.Image) else list(images)
    pictures: list[Picture] = []
    for each in given:
        if isinstance(each, str | Path) and not os.path.isfile(each):
            pictures += list_images(each)  # or the error for a path that is missing
        else:
            pictures.append(each)
    if not pictures:
        raise InputError(f"There are no images in {images}. Check the path.")
    if not all(isinstance(picture, str | Path | Image.Image) for picture in pictures):
        raise InputError(
            "images takes paths or PIL images. Pass feature arrays as features=, and pixel arrays "
            "through PIL.Image.fromarray."
        )
    return pictures


def _opens(path: str, rendering: Rendering) -> bool:
    try:
        open_image(path, rendering=rendering)
    except UnreadableImageError as error:
        warn(Finding("image_left_out", path=path, cause=error.cause), stacklevel=2)
        return False
    return True


class ImageReader:
    """A model's backbone, which is loaded on first use."""

    listed = staticmethod(listed)

    def __init__(self, folder: Path, card: Card, device: str) -> None:
        self._folder, self._card, self._device = folder, card, device

    @property
    def weights(self) -> Path:
        return require(self._folder, BACKBONE_FILE)

    @cached_property
    def encoder(self) -> "Encoder":
        from frozencal.backbones.encoder import load_encoder  # features alone need no torch

        return load_encoder(self.weights, self._card.backbone.options, self._device)

    def pixels(self, picture: Picture) -> Array:
        """The backbone's input, uint8 [size, size, 3]."""
        fit, rendering = self.encoder.fit, self._card.rendering
        if isinstance(picture, Image.Image):
            return np.asarray(fit(upright_rgb(picture, rendering)))
        return np.asarray(fit(open_image(str(picture), rendering=rendering)))

    def encode(self, images: Pictures) -> Array:
        pictures, batches = listed(images), []
        with Progress(len(pictures), "Encoding") as bar:
            for start in range(0, len(pictures), IMAGES_AT_ONCE):
                pixels = [self.pixels(each) for each in pictures[start : start + IMAGES_AT_ONCE]]
                batches.append(self.encoder.encode_pixels(np.stack(pixels)))
                bar.update(len(pixels))
        return np.concatenate(batches)

    def hashes(self, picture: Picture) -> list[str]:
        """Those that a manifest may have for it: of its pixels, or in the catalogue of its file."""
        from frozencal.data.checks import picture_hash  # slow to import

        rendering = self._card.rendering
        if isinstance(picture, Image.Image):
            return [picture_hash(upright_rgb(picture, rendering))]
        return [picture_hash(open_image(str(picture), rendering=rendering)), file_digest(picture)]

    def readable(self, pictures: Sequence[Picture]) -> list[Picture]:
        """The files that do not open are named in warnings."""
        rendering = self._card.rendering
        kept = [p for p in pictures if isinstance(p, Image.Image) or _opens(str(p), rendering)]
        if not kept:
            raise InputError("None of the images can be read. Check the files.")
        return kept

    def labelled(
        self, source: PathLike, classes: list[str], dataset_keys: Mapping[str, Any]
    ) -> Labelled:
        """The images of a folder of class folders, or of a label table."""
        for key in dataset_keys.keys() - READING_KEYS:
            raise InputError(f"There is no argument {key}={did_you_mean(key, READING_KEYS)}.")
        found = list_labelled(source, known_classes=classes, **dataset_keys)
        known = set(map(folded, classes))
        if "domain_folders" not in dataset_keys and known.isdisjoint(map(folded, found.labels)):
            with suppress(InputError):  # the class folders may lie one level further in
                inner = list_labelled(
                    source, known_classes=classes, domain_folders=True, **dataset_keys
                )
                found = found if known.isdisjoint(map(folded, inner.labels)) else inner
        for warning in found.warnings:
            warn(warning, stacklevel=4)
        rows = list(zip(found.paths, found.labels, found.groups, found.domains, strict=True))
        if dataset_keys.get("unreadable") == "skip":
            rows = [row for row in rows if _opens(row[0], self._card.rendering)]
        if not rows:
            raise InputError(f"{source} has no readable images. Check the files.")
        paths, labels, groups, domains = map(list, zip(*rows, strict=True))
        return replace(found, paths=paths, labels=labels, groups=groups, domains=domains)
