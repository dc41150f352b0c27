"""A folder of images, labelled by its class folders or by tables that lie in it."""

import os
from collections.abc import Sequence

from frozencal.data.folders import Parts, walk
from frozencal.data.formats import is_named_as_image
from frozencal.data.listing import Listing
from frozencal.data.names import bare, split_named
from frozencal.data.own.class_folders import read_class_folders
from frozencal.data.own.label_tables import read_label_tables
from frozencal.data.source import Source
from frozencal.errors import InputError
from frozencal.findings import Finding

_SURE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".xlsx")
_TABLE_SUFFIXES = (*_SURE_SUFFIXES, ".txt", ".parquet")
_TABLE_NAMES = ("classes", "metadata", "labels", "annotations")  # alone, or beside a split's name


def read_image_folder(source: Source) -> Listing:
    folder = str(source.folder)
    found = walk(folder)
    files = [parts for parts in found.files if not source.excludes("/".join(parts))]
    tables = [parts for parts in files if _is_label_table(parts)]
    if tables and not _has_class_folders(files):
        listing = read_label_tables(source, _by_split(folder, tables))
    else:
        listing = read_class_folders(source, files)
        listing.excluded = len(found.files) - len(files)
        for parts in (parts for parts in files if parts[-1].lower().endswith(_SURE_SUFFIXES)):
            listing.problems.warn(Finding("tables_not_read"), "/".join(parts))
    listing.consulted += [*found.folders, *(os.path.join(folder, *parts) for parts in files)]
    return listing


def _has_class_folders(files: Sequence[Parts]) -> bool:
    folders = {parts[:-1] for parts in files if is_named_as_image(parts[-1])}
    return len({tuple(name for name in f if not split_named(name)) for f in folders}) > 1


def _is_label_table(parts: Parts) -> bool:
    stem, suffix = os.path.splitext(parts[-1].lower())
    if suffix not in _TABLE_SUFFIXES or (stem, suffix) == ("classes", ".txt"):  # only class names
        return False
    return bare(stem) in _TABLE_NAMES or bool(_split_in_name(stem))


def _split_in_name(stem: str) -> str:
    rests = (bare(stem).replace(name, "") for name in _TABLE_NAMES)
    return next(filter(None, map(split_named, rests)), "")


def _by_split(folder: str, tables: Sequence[Parts]) -> dict[str, str]:
    """A table's own name gives its split, or else the folder that it lies in."""
    by_split: dict[str, str] = {}
    for *folders, name in tables:
        splits = [_split_in_name(os.path.splitext(name)[0]), *map(split_named, reversed(folders))]
        split, path = next(filter(None, splits), ""), os.path.join(folder, *folders, name)
        other = (
            by_split.get(split)
            or by_split.get("")
            or (not split and next(iter(by_split.values()), ""))
        )
        if other:
            raise InputError(
                f"{other} and {path} could each label the same images. Choose with `table: FILE` "
                "or `table: {train: FILE, test: FILE}`."
            )
        by_split[split] = path
    return by_split
