"""Listing the files and images under a folder."""

import os
from pathlib import Path
from typing import NamedTuple

from frozencal.data.formats import is_image
from frozencal.errors import InputError, did_you_mean
from frozencal.files import CACHE, RESULTS, PathLike

Parts = tuple[str, ...]

_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}


class Walk(NamedTuple):
    files: list[Parts]  # the visible ones, sorted, as the names on the way to each
    folders: list[str]  # the path of each that was entered


def list_images(folder: PathLike) -> list[Path]:
    """Every image at any depth, sorted, without hidden files and the clutter of archives."""
    paths = (Path(folder, *parts) for parts in list_files(folder))
    return [path for path in paths if is_image(path)]


def list_files(folder: PathLike) -> list[Parts]:
    return walk(folder).files


def walk(folder: PathLike) -> Walk:
    if not os.path.isdir(folder):
        if os.path.exists(folder):
            raise InputError(f"{folder} is a file, not a folder. If it is an archive, unpack it.")
        raise InputError(f'There is no folder "{folder}"{_nearest(folder)}. Check the path.')
    found = Walk([], [])
    _walk(str(folder), (), frozenset(), found)
    found.files.sort()
    return found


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


def _walk(folder: str, parts: Parts, above: frozenset[str], found: Walk) -> None:
    real = os.path.realpath(folder)
    if any(Path(ancestor).is_relative_to(real) for ancestor in above):
        return  # a link that leads back up
    if parts[-1:] == (RESULTS,) and os.path.isdir(Path(folder).parent / CACHE):
        return  # the workflow's own files, where the data lies in the working folder
    found.folders.append(folder)
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise InputError(f"{folder} cannot be listed ({error.strerror}).") from error
    for entry in entries:
        if entry.name.startswith(".") or entry.name.lower() in _CLUTTER:
            continue
        if os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir():
            _walk(entry.path, (*parts, entry.name), above | {real}, found)
        elif entry.is_symlink() or entry.is_file():
            found.files.append((*parts, entry.name))
