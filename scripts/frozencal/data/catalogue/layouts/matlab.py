"""Datasets whose labels are in MATLAB files, and count from 1."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from frozencal.data.catalogue.layouts.items import Item, Tree, shipped_names
from frozencal.data.catalogue.sources import require
from frozencal.errors import InputError

_CAR_LABELS = {"train": "cars_train_annos.mat", "test": "cars_test_annos_withlabels.mat"}


def read_variable(root: Path, file_name: str, variable: str) -> Any:
    path = require(root, file_name)
    try:
        return loadmat(path, squeeze_me=True)[variable]
    except (MatReadError, ValueError, LookupError, OSError) as error:
        raise InputError(f"{path} has no readable `{variable}`. Restore the original.") from error


def read_cars(tree: Tree) -> Iterator[Item]:
    names = read_variable(tree.root, "cars_meta.mat", "class_names")
    for split, file_name in _CAR_LABELS.items():
        for car in read_variable(tree.root, file_name, "annotations"):
            label = int(car["class"])
            image = tree.locate(f"cars_{split}/{car['fname']}")
            yield Item(*image, tree.class_id(names[label - 1]), label, split=split)


def read_flowers(tree: Tree) -> Iterator[Item]:
    names = shipped_names("flowers102.txt")
    for number, label in enumerate(read_variable(tree.root, "imagelabels.mat", "labels"), 1):
        yield Item(*tree.locate(f"image_{number:05}.jpg"), names[str(label)], int(label))
