"""A folder of images, labelled by its class folders or by tables that lie in it."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from frozencal.data.folders import Parts, Walk, is_image, is_named_as_image, obstacle, walk
from frozencal.data.label_tables import read_label_tables
from frozencal.data.masks import is_mask_folder
from frozencal.data.names import bare, folded, looks_like_a_split, numbered_family, split_named
from frozencal.data.source import Entry, Listing, Problems, Source
from frozencal.errors import InputError, some
from frozencal.findings import Finding

_SURE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".xlsx")
_TABLE_SUFFIXES = (*_SURE_SUFFIXES, ".txt", ".parquet")
_TABLE_NAMES = ("classes", "metadata", "labels", "annotations")  # alone, or beside a split's name
_SHARD = re.compile(r"-\d+-of-\d+(-[0-9a-f]+)?")  # as in train-00000-of-00002.parquet


def read_image_folder(source: Source, store_dir: Path | None = None) -> Listing:
    folder = str(source.folder)
    found = walk(folder)
    files = [parts for parts in found.files if not source.excludes("/".join(parts))]
    tables = [parts for parts in files if _is_label_table(parts)]
    if tables and not _has_class_folders(files):
        listing = read_label_tables(source, _by_split(folder, tables), store_dir)
    else:
        listing = read_class_folders(source, files)
        listing.excluded = len(found.files) - len(files)
        _note_empty_classes(listing, source, found)
        classes = {folded(entry.label) for entry in listing.entries}
        for parts in files:
            is_table = parts[-1].lower().endswith(_SURE_SUFFIXES) or _is_label_table(parts)
            if is_table and classes.isdisjoint(map(folded, parts[:-1])):
                _heed_table(listing, source, parts)
    listing.consulted += [*found.folders, *(os.path.join(folder, *parts) for parts in files)]
    return listing


def _heed_table(listing: Listing, source: Source, parts: Parts) -> None:
    """A table beside class folders must agree with them. It may add splits and groups."""
    name, problems = "/".join(parts), listing.problems
    [(split, path)] = _by_split(str(source.folder), [parts])
    fix = f"To use the table, set `table: {path}`; to pass it over, `exclude: '{re.escape(name)}'`."
    try:
        table = read_label_tables(replace(source, unreadable="skip"), [(split, path)])
    except InputError as error:
        if _is_label_table(parts) and isinstance(error.__cause__, UnicodeError):
            raise
        table = Listing([], Problems(path))
    rows = {row.id: row for row in table.entries}
    pairs = {
        (folded(e.label), folded(rows[e.id].label)): e.id for e in listing.entries if e.id in rows
    }
    if not pairs:
        problems.warn(Finding("tables_not_read"), name)
        return
    listing.files[name] = path
    # It may call the classes otherwise, as by numbers, but not by each other's names.
    folders, labels = map(Counter, zip(*pairs, strict=True))
    for (folder, label), image in pairs.items():
        is_renamed = folders[folder] == labels[label] == 1
        if folder != label and not (is_renamed and (label not in folders or label.isdecimal())):
            kind = f"Labels in {name} that disagree with the class folders"
            problems.error(kind, f'{image} as "{label}"', fix)
    for kind, _ in table.problems.errors:
        problems.error(f"Faults of {name}", kind, fix)
    problems.warn(Finding("table_beside_folders"), name)
    listing.entries = [
        entry._replace(split=entry.split or row.split, group=entry.group or row.group)
        for entry in listing.entries
        for row in [rows.get(entry.id, entry)]
    ]


def _note_empty_classes(listing: Listing, source: Source, found: Walk) -> None:
    """Those that lie beside a class folder and hold no image."""
    images = {Path(entry.image).parent: entry.label for entry in listing.entries}
    filled = {folder for path in images for folder in (path, *path.parents)}
    around = {
        f.parent for path, label in images.items() for f in (path, *path.parents) if f.name == label
    }
    for folder in sorted(map(Path, found.folders)):
        name = folder.relative_to(str(source.folder)).as_posix()
        if folder.parent in around and folder not in filled and not source.excludes(f"{name}/"):
            listing.problems.warn(Finding("empty_folders"), name)


def _has_class_folders(files: Sequence[Parts]) -> bool:
    folders = {parts[:-1] for parts in files if is_named_as_image(parts[-1])}
    return len({tuple(name for name in f if not split_named(name)) for f in folders}) > 1


def _is_label_table(parts: Parts) -> bool:
    stem, suffix = os.path.splitext(parts[-1].lower())
    if suffix not in _TABLE_SUFFIXES or (stem, suffix) == ("classes", ".txt"):  # only class names
        return False
    return bare(stem) in _TABLE_NAMES or bool(_split_in_name(stem))


def _split_in_name(stem: str) -> str:
    rests = (bare(_SHARD.sub("", stem)).replace(name, "") for name in _TABLE_NAMES)
    return next(filter(None, map(split_named, rests)), "")


def _by_split(folder: str, tables: Sequence[Parts]) -> list[tuple[str, str]]:
    """A table's own name gives its split, or else the folder that it lies in."""
    found: list[tuple[str, str]] = []
    for *folders, name in tables:
        splits = [_split_in_name(os.path.splitext(name)[0]), *map(split_named, reversed(folders))]
        split, path = next(filter(None, splits), ""), os.path.join(folder, *folders, name)
        for other_split, other in found:
            is_shard = _SHARD.sub("", other) == _SHARD.sub("", path)
            if not is_shard and (split == other_split or not (split and other_split)):
                raise InputError(
                    f"{other} and {path} could each label the same images. Choose with "
                    "`table: FILE` or `table: {train: FILE, test: FILE}`."
                )
        found.append((split, path))
    return found


# Folders of images: a folder a class, perhaps within folders for splits and domains.


def read_class_folders(source: Source, files: Sequence[Parts]) -> Listing:
    folder = str(source.folder)
    problems = Problems(folder)
    images = _usable_images(folder, files, problems, source.skips_unreadable)
    depth = 2 if source.domain_folders else 1
    meanings = _interpret(sorted({parts[:-1] for parts in images}), depth, problems)

    entries = []
    for parts in images:
        name = unicodedata.normalize("NFC", "/".join(parts))
        split, folders = meanings[parts[:-1]]
        if len(folders) < depth:
            problems.warn(Finding("images_outside_classes"), name)
        else:
            domain = folders[0] if depth == 2 else ""
            path = os.path.join(folder, *parts)
            entries.append(Entry(name, path, folders[depth - 1], split, domain=domain))
    if not entries and not problems.errors:
        shape = "/".join([folder.rstrip("/"), *["DOMAIN", "CLASS"][-depth:], "IMAGE"])
        raise InputError(
            f"{folder} has no readable images in class folders. "
            f"Arrange them as {shape}, or give a label table."
        )
    outer = sorted({entry.domain or entry.label for entry in entries})
    if len(outer) > 1 and all(map(looks_like_a_split, outer)):
        fix = "Name them train, val and test, each with a folder a class, or give a label table."
        problems.error("Folders that look like splits, not classes", some(outer), fix)
    if source.domain_folders is None and source.needs_training_rows:
        _check_nesting({e.label for e in entries}, [f for _, f in meanings.values()], problems)
    return Listing(entries, problems, has_class_folders=True)


def _usable_images(
    folder: str, files: Sequence[Parts], problems: Problems, skip: bool
) -> list[Parts]:
    images = []
    for parts in files:
        path = os.path.join(folder, *parts)
        shown = os.fsencode(path).decode(errors="replace")
        if os.path.exists(path) and not is_image(path):
            problems.warn(Finding("not_images"), shown)
        elif cause := obstacle(path) or ("its name is not UTF-8" if shown != path else ""):
            problems.unreadable(f"{shown}: {cause}", skip)
        else:
            images.append(parts)
    return images


def _interpret(
    folders: Sequence[Parts], depth: int, problems: Problems
) -> dict[Parts, tuple[str, Parts]]:
    """Give each folder its split, and the names that remain without splits and wrappers."""
    names = _unwrap({folder: folder for folder in folders}, depth)
    splits = dict.fromkeys(folders, "")
    level = next((n for n in range(depth + 1) if _holds_splits([*names.values()], n, depth)), None)
    if level is not None:
        for folder, parts in names.items():
            splits[folder] = split_named(parts[level]) if len(parts) > level else ""
            names[folder] = parts[:level] + parts[level + 1 :]
            if len(parts) > depth and not splits[folder]:
                fix = "Move them under train, val or test, or leave them out with `exclude`."
                problems.error("Folders that are in no split", "/".join(folder), fix)
        names = _unwrap(names, depth)
    return {folder: (splits[folder], names[folder]) for folder in folders}


def _unwrap(names: dict[Parts, Parts], depth: int) -> dict[Parts, Parts]:
    """Step into a lone folder around the classes, such as an unpacked archive leaves."""
    tops = {parts[0] for parts in names.values() if len(parts) >= depth}
    if len(tops) == 1 and any(len(parts) > depth for parts in names.values()):
        return _unwrap({folder: parts[1:] for folder, parts in names.items()}, depth)
    return names


def _holds_splits(folders: Sequence[Parts], level: int, depth: int) -> bool:
    """Whether the names at `level` are splits. A class may well be called `train`."""
    named = [(split_named(parts[level]), parts) for parts in folders if len(parts) > level]
    splits = {split for split, _ in named if split}
    holds_classes = any(split and len(parts) > depth for split, parts in named)
    return holds_classes and (len(splits) > 1 or all(split for split, _ in named))


def _check_nesting(labels: set[str], folders: Sequence[Parts], problems: Problems) -> None:
    """Stop at classes that all hold the same subfolders, as domains would. Clips are numbered."""
    holders = Counter(pair[1] for pair in {parts[:2] for parts in folders if len(parts) > 1})
    shared = sorted(
        name
        for name, count in holders.items()
        if count == len(labels) > 1 and not is_mask_folder(name)
    )
    are_digits = "0" in shared and not all(map(str.isdecimal, labels))
    if len(shared) > 1 and (are_digits or len(set(map(numbered_family, shared))) > 1):
        case = f"{some(sorted(labels))} each hold {some(shared)}"
        fix = "If the inner ones are, set `domain_folders: true`; if the outer ones, `false`."
        problems.error("Two levels of folders that could each be the classes", case, fix)
