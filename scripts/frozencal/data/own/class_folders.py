"""Folders of images: a folder a class, perhaps within folders for splits and domains."""

import os
import unicodedata
from collections import Counter
from collections.abc import Sequence

from frozencal.data.folders import Parts
from frozencal.data.formats import is_image, obstacle
from frozencal.data.listing import Entry, Listing
from frozencal.data.names import looks_like_a_split, split_named
from frozencal.data.problems import Problems
from frozencal.data.source import Source
from frozencal.errors import InputError, some
from frozencal.findings import Finding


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
    if depth == 1:
        _note_nesting({e.label for e in entries}, [f for _, f in meanings.values()], problems)
    return Listing(entries, problems)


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
                fix = "Move them under train, val or test, or out of the dataset."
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


def _note_nesting(labels: set[str], folders: Sequence[Parts], problems: Problems) -> None:
    """Point out classes that all hold the same subfolders, as domains would."""
    holders = Counter(pair[1] for pair in {parts[:2] for parts in folders if len(parts) > 1})
    shared = sorted(name for name, count in holders.items() if count == len(labels) > 1)
    if len(shared) > 1:
        problems.warn(Finding("nested_classes"), some(shared))
