"""Datasets of raw pixels, which are rewritten as one store of images for each split."""

import pickle
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from frozencal.data.catalogue.layouts.items import Item, Tree, read_lines
from frozencal.errors import InputError
from frozencal.files import atomic


class _ArraysOnly(pickle.Unpickler):
    """Builds lists, dicts and NumPy arrays, and so cannot be made to run code."""

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "numpy.core.multiarray" | "numpy._core.multiarray", "_reconstruct":
                return np.empty(0).__reduce__()[0]
            case "numpy", "ndarray":
                return np.ndarray
            case "numpy", "dtype":
                return lambda *_: np.dtype(np.uint8, copy=True)  # CIFAR has no other
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")


def _unpickle(path: Path) -> dict[str, Any]:
    with open(path, "rb") as file:
        try:
            return _ArraysOnly(file, encoding="latin1").load()
        except (pickle.UnpicklingError, EOFError) as error:
            raise InputError(f"{path} is no CIFAR file ({error}). Restore the original.") from error


def read_cifar(tree: Tree) -> Iterator[Item]:
    meta = _unpickle(tree.images / tree.layout.meta)
    prefix = "fine_" if "fine_label_names" in meta else ""
    for split, pattern in tree.layout.batches.items():
        batches = [_unpickle(path) for path in sorted(tree.images.glob(pattern))]
        pixels = np.concatenate([batch["data"] for batch in batches]).reshape(-1, 3, 32, 32)
        labels = [label for batch in batches for label in batch[f"{prefix}labels"]]
        names = meta[f"{prefix}label_names"]
        yield from _store(tree, split, pixels.transpose(0, 2, 3, 1), labels, names)


def read_stl10(tree: Tree) -> Iterator[Item]:
    """Pixels are stored column by column, and labels count from 1."""
    names = read_lines(tree.images / "class_names.txt")
    for split in ("train", "test"):
        pixels = np.fromfile(tree.images / f"{split}_X.bin", np.uint8).reshape(-1, 3, 96, 96)
        labels = np.fromfile(tree.images / f"{split}_y.bin", np.uint8) - 1
        yield from _store(tree, split, pixels.transpose(0, 3, 2, 1), labels.tolist(), names)


def _store(
    tree: Tree, split: str, pixels: np.ndarray, labels: Iterable[int], names: list[str]
) -> Iterator[Item]:
    """`pixels` is uint8 [images, height, width, 3]."""
    store = tree.store_dir / f"{split}.npy"
    with atomic(store) as partial, open(partial, "wb") as file:
        np.save(file, np.ascontiguousarray(pixels))
    for row, label in zip(range(len(pixels)), labels, strict=True):
        yield Item(f"{split}/{row:05}", str(store), names[label], label, split=split, row=row)
