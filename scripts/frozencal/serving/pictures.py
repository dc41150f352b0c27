"""The images that a model is given, and their labels."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from PIL import Image

from frozencal.data.folders import list_images
from frozencal.errors import InputError
from frozencal.storage.files import PathLike

Picture = PathLike | Image.Image
Pictures = Picture | Iterable[Picture]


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


def with_own_labels(source: Pictures | None, **dataset_keys: Any) -> tuple[Any, Any, Any]:
    """The paths, labels and groups of a folder of class folders, or of a label table."""
    from frozencal.data.own.labelled import list_labelled  # its table readers are slow to import

    if not isinstance(source, str | Path):
        raise InputError(
            "Give labels=, one for each row. Only a folder of class folders or a label table "
            "brings its own."
        )
    labelled = list_labelled(source, **dataset_keys)
    for warning in labelled.warnings:
        warnings.warn(warning, stacklevel=2)
    return labelled.paths, labelled.labels, labelled.groups
