"""Datasets whose folders give the labels."""

import re
from collections.abc import Iterator
from pathlib import Path

from frozencal.data.catalogue.layouts.items import Item, Tree
from frozencal.data.catalogue.sources import subfolders
from frozencal.data.folders import list_images
from frozencal.errors import InputError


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
    """train/class/image and test/class/image."""
    for split in ("train", "test"):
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
