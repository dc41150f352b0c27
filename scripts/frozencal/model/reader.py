"""From the images that a model is given to the features that its head takes."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from frozencal.arrays import Array
from frozencal.data.folders import UnreadableImageError, list_images
from frozencal.data.images import Rendering, open_image, upright_rgb
from frozencal.data.reading import list_labelled
from frozencal.errors import InputError, did_you_mean
from frozencal.features import Examples, FeatureSet
from frozencal.files import PathLike
from frozencal.findings import Finding, warn
from frozencal.model.folder import BACKBONE_FILE, Card, require
from frozencal.model.inputs import class_indices, group_indices

# The images that a model is given, and their labels.

Picture = PathLike | Image.Image
Pictures = Picture | Iterable[Picture]

_READING_KEYS = frozenset(
    ["root", "columns", "encoding", "exclude", "group_pattern", "domain_folders", "unreadable"]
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


def with_own_labels(
    source: Pictures | None, rendering: Rendering, dataset_keys: Mapping[str, Any]
) -> tuple[list[str], list[str], list[str]]:
    """The paths, labels and groups of a folder of class folders, or of a label table."""
    if not isinstance(source, str | Path):
        raise InputError(
            "Give labels=, one for each row. Only a folder of class folders or a label table "
            "brings its own."
        )
    for key in dataset_keys.keys() - _READING_KEYS:
        raise InputError(f"There is no argument {key}={did_you_mean(key, _READING_KEYS)}.")
    labelled = list_labelled(source, **dataset_keys)
    for warning in labelled.warnings:
        warn(warning, stacklevel=2)
    rows = list(zip(labelled.paths, labelled.labels, labelled.groups, strict=True))
    if dataset_keys.get("unreadable") == "skip":
        rows = [row for row in rows if _opens(row[0], rendering)]
    if not rows:
        raise InputError(f"{source} has no readable images. Check the files.")
    paths, labels, groups = map(list, zip(*rows, strict=True))
    return paths, labels, groups


def _opens(path: str, rendering: Rendering) -> bool:
    try:
        open_image(path, rendering=rendering)
    except UnreadableImageError as error:
        warn(Finding("image_left_out", path=path, cause=error.cause), stacklevel=2)
        return False
    return True


# From a model's inputs, images or feature arrays, to the features that its head takes.

if TYPE_CHECKING:
    from frozencal.backbones.encoder import Encoder

IMAGES_AT_ONCE = 128


def progress(images: int, doing: str) -> tqdm:
    """Shown on a terminal only, and only once the work takes a while."""
    return tqdm(total=images, desc=doing, unit=" images", leave=False, disable=None, delay=1)


class FeatureReader:
    def __init__(self, folder: Path, card: Card, device: str) -> None:
        self._folder, self._card, self._device = folder, card, device

    @property
    def weights(self) -> Path | None:
        """The backbone's file. A model of precomputed features has none."""
        return None if self._card.preprocessing is None else require(self._folder, BACKBONE_FILE)

    @cached_property
    def encoder(self) -> "Encoder":
        weights = self.weights
        if weights is None:
            raise self._no_backbone()
        from frozencal.backbones.encoder import load_encoder  # features alone need no torch

        return load_encoder(weights, self._card.backbone.options, self._device)

    def fit(self, picture: Picture) -> Array:
        fit, rendering = self.encoder.fit, self._card.rendering
        if isinstance(picture, Image.Image):
            return np.asarray(fit(upright_rgb(picture, rendering)))
        return np.asarray(fit(open_image(str(picture), rendering=rendering)))

    def encode(self, images: Pictures) -> Array:
        pictures, batches = listed(images), []
        with progress(len(pictures), "Encoding") as bar:
            for start in range(0, len(pictures), IMAGES_AT_ONCE):
                pixels = [self.fit(each) for each in pictures[start : start + IMAGES_AT_ONCE]]
                batches.append(self.encoder.encode_pixels(np.stack(pixels)))
                bar.update(len(pixels))
        return np.concatenate(batches)

    def read(self, images: Pictures | None, features: Any) -> Array:
        if (images is None) == (features is None):
            raise InputError("Give either images or features=.")
        values = self._checked(features) if images is None else self.encode(images)
        return self._card.features.prepare(values)

    def read_labelled(
        self,
        images: Pictures | None,
        features: Any,
        labels: Any,
        groups: Any,
        classes: list[str],
        dataset_keys: dict[str, Any],
    ) -> FeatureSet:
        """Labels are checked before any image is encoded."""
        if images is not None and self.weights is None:
            raise self._no_backbone()
        if labels is None:
            images, labels, own_groups = with_own_labels(images, self._card.rendering, dataset_keys)
            groups = own_groups if groups is None else groups
        elif dataset_keys:
            raise InputError(
                f"{next(iter(dataset_keys))}= is unknown, or has no use beside labels=."
            )
        images = None if images is None else listed(images)
        rows = len(self.read(None, features) if images is None else images)
        if not rows:
            raise InputError("features has no rows.")
        examples = Examples(
            ids=[str(row) for row in range(rows)],
            labels=class_indices(labels, classes, rows),
            groups=group_indices(groups, rows),
            folds=np.full(rows, -1),
            classes=classes,
        )
        return FeatureSet(self.read(images, features), self._card.features.final_width, examples)

    def _no_backbone(self) -> InputError:
        return InputError(
            f"{self._folder} was trained on precomputed features and has no backbone. "
            "In Python, pass features= in place of images."
        )

    def _checked(self, features: Any) -> Array:
        trained_on, given = list(self._card.features.columns), getattr(features, "columns", None)
        if trained_on and given is not None and list(given) != trained_on:
            raise InputError(
                "The columns of features differ from those that the model was trained on, in name "
                'or order. Select them as model.card["features"]["columns"] lists them.'
            )
        if hasattr(features, "detach"):
            features = features.detach().cpu().float()
        try:
            values = np.asarray(features, np.float32)
        except (ValueError, TypeError) as error:
            raise InputError("features must hold numbers only, in rows of one length.") from error
        layout = self._card.features
        allowed = {layout.width, layout.final_width + layout.middle_width}
        if values.ndim != 2 or values.shape[1] not in allowed:
            raise InputError(
                f"features has shape {values.shape}, and this model takes "
                f"[rows, {layout.width}]. Use the backbone that it was trained on."
            )
        if not np.isfinite(values).all():
            raise InputError("features holds NaN or infinity. Remove those rows.")
        return values
