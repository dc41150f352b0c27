"""Read a catalogued dataset. Its entry's `layout` names one of these readers, and its options."""

from pathlib import Path

import pandas as pd

from frozencal.data.catalogue.entries import CatalogueEntry
from frozencal.data.catalogue.layouts import coop, folders, lists, matlab, packed, wordnet
from frozencal.data.catalogue.layouts.items import Reader, Tree
from frozencal.data.catalogue.sources import find, require
from frozencal.data.manifest import Manifest
from frozencal.errors import InputError, did_you_mean
from frozencal.findings import Finding

READERS: dict[str, Reader] = {
    "cifar": packed.read_cifar,
    "stl10": packed.read_stl10,
    "folders": folders.read_class_folders,
    "split_folders": folders.read_split_folders,
    "domains": folders.read_domain_folders,
    "lists": lists.read_lists,
    "table": lists.read_table,
    "cars": matlab.read_cars,
    "flowers": matlab.read_flowers,
    "imagenet": wordnet.read_imagenet,
    "tiny_imagenet": wordnet.read_tiny_imagenet,
    "wordnet": wordnet.read_shifted,
}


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
        items = coop.read_split(tree, split_file) if split_file else READERS[reader](tree)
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
    manifest = Manifest(
        rows.drop(columns=["class_id", "rank", "name"]),
        classes=ids,
        class_names=[
            name or class_id.replace("_", " ")
            for class_id, name in zip(ids, classes["name"], strict=True)
        ],
    )
    if entry.classes and len(ids) != entry.classes:
        count = Finding(
            "class_count_differs", dataset=entry.title, published=entry.classes, found=len(ids)
        )
        manifest = manifest.with_rows(manifest.rows, count)
    if is_fallback:
        order = Finding("second_source", dataset=entry.title)
        manifest = manifest.with_rows(manifest.rows, order)
    if layout.split_file and not split_file:
        return coop.make_split(manifest, entry, split_seed)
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
