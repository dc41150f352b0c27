"""The images that a model is given, and their labels."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from frozencal.data.folders import list_images
from frozencal.data.images import UnreadableImageError, open_image
from frozencal.data.own.labelled import list_labelled
from frozencal.errors import InputError, did_you_mean
from frozencal.findings import Finding, warn
from frozencal.records.images import Rendering
from frozencal.storage.files import PathLike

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
