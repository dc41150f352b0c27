"""ImageNet and its kin. Classes are keyed by WordNet id, since two names occur twice."""

from collections.abc import Iterator
from pathlib import Path

from frozencal.data.catalogue.layouts.folders import images_by_folder
from frozencal.data.catalogue.layouts.items import Item, Tree, read_lines, shipped_names
from frozencal.data.catalogue.layouts.matlab import read_variable
from frozencal.data.catalogue.sources import require, subfolders
from frozencal.data.folders import list_images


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
