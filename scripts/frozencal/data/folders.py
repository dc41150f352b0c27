"""Folders of images: a folder a class, perhaps within folders for splits and domains."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from frozencal.data.formats import is_image, obstacle
from frozencal.data.listing import Entry, Listing, Source, skips_unreadable
from frozencal.data.names import folded, split_named
from frozencal.data.problems import Problems, some
from frozencal.errors import InputError, did_you_mean
from frozencal.storage.files import PathLike

Parts = tuple[str, ...]

_LIKE_A_SPLIT = re.compile(
    r"(?<![a-z])(train(ing)?|test(ing)?|val(id|idation)?|eval(uation)?|dev|holdout|pred)(?![a-z])"
)
_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}


def list_images(folder: PathLike) -> list[Path]:
    """Every image at any depth, sorted, without hidden files and the clutter of archives."""
    paths = (Path(folder, *parts) for parts in list_files(folder))
    return [path for path in paths if is_image(path)]


def list_files(folder: PathLike) -> list[Parts]:
    """The visible files under `folder`, as the names on the way to each."""
    if not os.path.isdir(folder):
        if os.path.exists(folder):
            raise InputError(f"{folder} is a file, not a folder. If it is an archive, unpack it.")
        raise InputError(f'There is no folder "{folder}"{_nearest(folder)}. Check the path.')
    return sorted(_walk(str(folder), (), frozenset()))


def require_file(path: PathLike) -> None:
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder, not a file. Name class folders with `folder:`.")
    if not os.path.isfile(path):
        raise InputError(f'There is no file "{path}"{_nearest(path)}. Check the path.')
    if not os.access(path, os.R_OK):
        raise InputError(f"{path} cannot be read. Check its permissions.")


def _nearest(path: PathLike) -> str:
    siblings = Path(path).parent.glob("*")
    return did_you_mean(Path(path).name, [sibling.name for sibling in siblings])


def _walk(folder: str, parts: Parts, above: frozenset[str]) -> Iterator[Parts]:
    real = os.path.realpath(folder)
    if any(Path(ancestor).is_relative_to(real) for ancestor in above):
        return  # a link that leads back up
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise InputError(f"{folder} cannot be listed ({error.strerror}).") from error
    for entry in entries:
        if entry.name.startswith(".") or entry.name.lower() in _CLUTTER:
            continue
        if os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir():
            yield from _walk(entry.path, (*parts, entry.name), above | {real})
        elif entry.is_symlink() or entry.is_file():
            yield (*parts, entry.name)


def read_folder(source: Source) -> Listing:
    folder = str(source["folder"])
    problems = Problems(folder)
    images = _usable_images(folder, problems, skips_unreadable(source))
    depth = 2 if source.get("domain_folders") else 1
    meanings = _interpret(sorted({parts[:-1] for parts in images}), depth, problems)

    entries = []
    for parts in images:
        name = unicodedata.normalize("NFC", "/".join(parts))
        split, folders = meanings[parts[:-1]]
        if len(folders) < depth:
            problems.warn("Images left out, as they are in no class folder", name)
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
    if len(outer) > 1 and all(_LIKE_A_SPLIT.search(folded(name)) for name in outer):
        fix = "Name them train, val and test, each with a folder a class, or give a label table."
        problems.error("Folders that look like splits, not classes", some(outer), fix)
    if depth == 1:
        _note_nesting({e.label for e in entries}, [f for _, f in meanings.values()], problems)
    return Listing(entries, problems)


def _usable_images(folder: str, problems: Problems, skip: bool) -> list[Parts]:
    images = []
    for parts in list_files(folder):
        path = os.path.join(folder, *parts)
        shown = os.fsencode(path).decode(errors="replace")
        if os.path.exists(path) and not is_image(path):
            problems.warn("Files left out, as they are not images", shown)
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
        problems.warn(
            "The outer folders were taken as the classes. If these inner ones are, "
            "set `domain_folders: true`",
            some(shared),
        )
