"""Reading a catalogued dataset. Its entry's `layout` names one of these readers."""

import json
import math
import pickle
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from frozencal.data.catalogue.entries import CatalogueEntry, Draw, Layout, find, require, subfolders
from frozencal.data.folders import list_images
from frozencal.data.manifest import SPLITS, Manifest
from frozencal.errors import InputError, did_you_mean
from frozencal.files import atomic
from frozencal.findings import Finding

# What a layout reader is given, and what it yields.


class Item(NamedTuple):
    """One labelled image."""

    id: str
    image: str
    class_id: str
    rank: float = math.inf  # classes are ordered by their lowest rank, then by id
    name: str = ""  # for prompts; by default the class id, with spaces for underscores
    split: str = ""
    group: str = ""
    domain: str = ""
    row: int = -1


# CoOp's ways of turning a dataset's own class names into those of its prompts.
_NAMINGS: dict[str, Callable[[str], str]] = {
    "lower_case": str.lower,
    "year_first": lambda name: re.sub(r"(.*) (\d{4})$", r"\2 \1", name),
    "split_capitals": lambda name: re.sub(r"(?<=.)(?=[A-Z])", "_", name),
    "scene": lambda name: " ".join(reversed(name.split("/")[2:])),  # /c/church/outdoor
}


@dataclass(frozen=True)
class Tree:
    """A dataset on disk."""

    entry: CatalogueEntry
    root: Path
    images: Path  # the folder that holds the layout's `images` landmark
    store_dir: Path

    @property
    def layout(self) -> Layout:
        return self.entry.layout

    def class_id(self, written: str) -> str:
        """CoOp's name for a class, so that ids are the same with and without its split file."""
        if self.layout.naming:
            return _NAMINGS[self.layout.naming](written)
        return self.layout.rename.get(written, written)

    def locate(self, relative: str) -> tuple[str, str]:
        """The id and the path of an image in the image folder."""
        return relative, str(self.images / relative)


Reader = Callable[[Tree], Iterator[Item]]


def read_lines(path: Path) -> list[str]:
    lines = map(str.strip, path.read_text(encoding="utf-8-sig").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def shipped_names(file_name: str) -> dict[str, str]:
    """Class id to name, in label order, from a list that lies beside this module."""
    lines = read_lines(Path(__file__).with_name(file_name))
    return dict(line.split(" ", 1) for line in lines)


def read_catalogued(
    entry: CatalogueEntry, root: Path, store_dir: Path, split_seed: int = 0
) -> Manifest:
    """List the dataset under `root`, which is only read. Packed images go to `store_dir`."""
    layout = entry.layout
    is_fallback = layout.fallback_reader is not None and not find(root, layout.images)
    reader = layout.fallback_reader if is_fallback else layout.reader
    if reader not in READERS:
        hint = did_you_mean(reader, READERS)
        raise InputError(f"{entry.title}: there is no layout reader {reader}{hint}.")
    tree = Tree(
        entry, root, root if is_fallback else require(root, layout.images).parent, store_dir
    )
    split_file = find(root, layout.split_file) if layout.split_file else None
    try:
        items = read_split(tree, split_file) if split_file else READERS[reader](tree)
        rows = pd.DataFrame(items)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, OSError) as error:
        raise InputError(
            f"{root} is not {entry.title} as published ({type(error).__name__}: {error}). "
            "Replace it with a fresh copy."
        ) from error
    _check_present(rows, root)

    classes = rows.sort_values(["rank", "class_id"]).drop_duplicates("class_id")
    ids = classes["class_id"].tolist()
    rows["label"] = pd.Index(ids).get_indexer(rows["class_id"])
    names = [
        name or class_id.replace("_", " ")
        for class_id, name in zip(ids, classes["name"], strict=True)
    ]
    warnings = []
    if entry.classes and len(ids) != entry.classes:
        counts = {"published": entry.classes, "found": len(ids)}
        warnings.append(Finding("class_count_differs", dataset=entry.title, **counts))
    if is_fallback:
        warnings.append(Finding("second_source", dataset=entry.title))
    manifest = Manifest(rows.drop(columns=["class_id", "rank", "name"]), ids, names, warnings)
    if layout.split_file and not split_file:
        return make_split(manifest, entry, split_seed)
    return manifest


def _check_present(rows: pd.DataFrame, root: Path) -> None:
    if rows.empty:
        raise InputError(f"{root} holds no labelled images. Replace it with a fresh copy.")
    absent = [image for image in rows["image"].unique() if not Path(image).is_file()]
    if absent:
        raise InputError(
            f"{root} lacks {len(absent)} of the images that its lists name, such as {absent[0]}. "
            "Replace it with a complete copy."
        )


# CoOp's splits: read from its published file, or made anew by its rule.

_VAL_SHARE = 0.2  # of each class's official training images


def read_split(tree: Tree, path: Path) -> Iterator[Item]:
    try:
        published = json.loads(path.read_bytes())
        for split in SPLITS:
            for image, label, name in published[split]:
                yield Item(*tree.locate(image), name, rank=int(label), split=split)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is not one of CoOp's split files ({error}). Replace it, or remove it to "
            "have a split made."
        ) from error


def make_split(manifest: Manifest, entry: CatalogueEntry, seed: int) -> Manifest:
    """Keep an official test set and take val from train; without one, divide the whole."""
    layout = entry.layout
    rows = manifest.rows.sort_values("id", ignore_index=True)
    has_test = (rows["split"] == "test").any()
    shares = layout.draw or Draw()
    splits = rows["split"].to_numpy(object, copy=True)
    for label, members in rows[rows["split"] != "test"].groupby("label"):
        order = np.random.default_rng([seed, label]).permutation(members.index)
        if has_test:
            splits[order[: round(len(order) * _VAL_SHARE)]] = "val"
        else:
            order = order[: shares.per_class]
            train, val = (round(len(order) * share) for share in (shares.train, shares.val))
            splits[order] = np.repeat(SPLITS, [train, val, len(order) - train - val])
    made = ["val"] if has_test else list(SPLITS)
    warning = Finding(
        "coop_split_missing", file=layout.split_file, dataset=entry.title, splits=made
    )
    return replace(
        manifest.with_rows(rows.assign(split=splits)[splits != ""], warning), made_splits=made
    )


# Datasets whose folders give the labels.


def images_by_folder(folder: Path) -> Iterator[tuple[str, str, str]]:
    """Yield each image's class folder name, its path below `folder`, and its whole path."""
    for class_folder in subfolders(folder):
        for image in list_images(class_folder):
            yield class_folder.name, image.relative_to(folder).as_posix(), str(image)


def read_class_folders(tree: Tree) -> Iterator[Item]:
    """class/image. Labels follow the folders' case-sensitive order, before any renaming."""
    ranks = {folder.name: rank for rank, folder in enumerate(subfolders(tree.images))}
    for folder, relative, image in images_by_folder(tree.images):
        if folder not in tree.layout.ignore:
            yield Item(relative, image, tree.class_id(folder), ranks[folder])


def read_split_folders(tree: Tree) -> Iterator[Item]:
    """train/class/image and test/class/image, and val/class/image if it is there."""
    for split in (split for split in SPLITS if split != "val" or (tree.images / split).is_dir()):
        for folder, relative, image in images_by_folder(tree.images / split):
            yield Item(f"{split}/{relative}", image, tree.class_id(folder), split=split)


def read_domain_folders(tree: Tree) -> Iterator[Item]:
    """domain/class/image, where `Real World` and `Real_World` both stand for `real_world`."""
    present = {re.sub(r"\W", "_", path.name.lower()): path for path in subfolders(tree.images)}
    for domain in tree.entry.domains:
        if domain not in present:
            raise InputError(f"{tree.images} has no folder for the domain {domain}. Add it.")
        for folder, relative, image in images_by_folder(present[domain]):
            yield Item(f"{domain}/{relative}", image, folder, domain=domain)


# Datasets whose labels are in text files.


def read_lists(tree: Tree) -> Iterator[Item]:
    """A list for each split, parsed by the regex `line` with groups `stem`, `name` and `rank`.

    Where the lines have no rank, the file `order` lists the names in label order.
    """
    layout = tree.layout
    order = read_lines(require(tree.root, layout.order)) if layout.order else []
    ranks = {name: rank for rank, name in enumerate(order)}
    for split, lines in _lines_by_split(tree).items():
        for line in lines:
            match = re.fullmatch(layout.line, line)
            if not match:
                raise InputError(
                    f"The {split} list under {tree.root} has a line that cannot be read: "
                    f"{line!r}. Restore the published list."
                )
            class_id = tree.class_id(match["name"])
            image = layout.image.format(stem=match["stem"], class_id=class_id)
            rank = match.groupdict().get("rank") or ranks.get(match["name"], math.inf)
            yield Item(*tree.locate(image), class_id, float(rank), split=split)


def _lines_by_split(tree: Tree) -> dict[str, list[str]]:
    lists = tree.layout.lists
    if tree.layout.draw and not any(find(tree.root, name) for name in lists.values()):
        images = list_images(tree.images)
        return {"": [f"/{image.relative_to(tree.images).as_posix()}" for image in images]}
    return {split: read_lines(require(tree.root, name)) for split, name in lists.items()}


def read_table(tree: Tree) -> Iterator[Item]:
    """One table, comma or tab separated, that names images by stem wherever they lie."""
    (pattern,) = tree.layout.needs
    table = pd.read_csv(require(tree.root, pattern), sep=None, engine="python", dtype=str)
    images = {image.stem: image for image in list_images(tree.root)}
    columns = [table[tree.layout.columns[role]] for role in ("stem", "class_id", "group")]
    for stem, class_id, group in zip(*columns, strict=True):
        image = images.get(stem, tree.images / stem)
        yield Item(stem, str(image), class_id, name=tree.layout.names[class_id], group=group)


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


# Datasets of raw pixels, which are rewritten as one store of images for each split.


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


# ImageNet and its kin. Classes are keyed by WordNet id, since two names occur twice.


def read_imagenet(tree: Tree) -> Iterator[Item]:
    """The official val, in class folders or flat beside the devkit, is the test set."""
    names = shipped_names("imagenet.txt")
    val = require(tree.root, tree.layout.needs[0]).parent
    parts = {
        "train": images_by_folder(tree.images),
        "test": images_by_folder(val) if subfolders(val) else _label_by_devkit(tree.root, val),
    }
    for split, images in parts.items():
        for wnid, relative, image in images:
            yield Item(f"{split}/{relative}", image, wnid, name=names[wnid], split=split)


def _label_by_devkit(root: Path, val: Path) -> Iterator[tuple[str, str, str]]:
    """The devkit numbers the classes in an order of its own."""
    truth = read_lines(require(root, "ILSVRC2012_validation_ground_truth.txt"))
    synsets = read_variable(root, "meta.mat", "synsets")
    wnids = {str(int(synset["ILSVRC2012_ID"])): synset["WNID"] for synset in synsets}
    for image in list_images(val):
        wnid = wnids[truth[int(image.stem.rpartition("_")[2]) - 1]]
        yield wnid, f"{wnid}/{image.name}", str(image)


def read_shifted(tree: Tree) -> Iterator[Item]:
    """A test set in folders named by WordNet id or, as in ImageNet-V2, by ImageNet's label."""
    names = shipped_names("imagenet.txt")
    wnids = list(names)
    for folder, relative, image in images_by_folder(tree.images):
        wnid = wnids[int(folder)] if folder.isdigit() else folder
        yield Item(relative, image, wnid, name=names[wnid], split="test")


def read_tiny_imagenet(tree: Tree) -> Iterator[Item]:
    """The official test images have no labels, so the official val is the test set."""
    synonyms = dict(line.split("\t", 1) for line in read_lines(tree.images / "words.txt"))
    annotations = map(str.split, read_lines(tree.images / "val/val_annotations.txt"))
    parts = {
        "train": [
            (wnid, f"train/{relative}")
            for wnid, relative, _ in images_by_folder(tree.images / "train")
        ],
        "test": [(wnid, f"val/images/{file}") for file, wnid, *_ in annotations],
    }
    for split, images in parts.items():
        for wnid, relative in images:
            name = synonyms[wnid].partition(",")[0]
            yield Item(*tree.locate(relative), wnid, name=name, split=split)


READERS: dict[str, Reader] = {
    "cifar": read_cifar,
    "stl10": read_stl10,
    "folders": read_class_folders,
    "split_folders": read_split_folders,
    "domains": read_domain_folders,
    "lists": read_lists,
    "table": read_table,
    "cars": read_cars,
    "flowers": read_flowers,
    "imagenet": read_imagenet,
    "tiny_imagenet": read_tiny_imagenet,
    "wordnet": read_shifted,
}
