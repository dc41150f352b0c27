"""An entry of the catalogue, and finding its dataset on disk. docs/datasets.md has each field."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from frozencal.errors import InputError
from frozencal.files import PathLike

# The files that a catalogued dataset is downloaded as.

# Marks a folder that we unpacked, so that it is never mistaken for the user's own copy.
UNPACKED_MARK = ".frozencal-unpacked"


@dataclass(frozen=True)
class RemoteFile:
    name: str
    urls: Sequence[str] = ()  # tried in turn
    checksum: str | None = None  # such as md5:0123...
    bytes: int | None = None
    optional: bool = False
    into: str = ""  # the subfolder to unpack it into

    @property
    def described(self) -> str:
        return f"{self.name} ({self.checksum or 'no published checksum'})"


Offer = Sequence[RemoteFile]  # files that together give the whole dataset


def lacking(offer: Offer, folder: Path) -> list[RemoteFile]:
    """The files that are required and not in `folder`."""
    return [file for file in offer if not file.optional and not (folder / file.name).is_file()]


def is_visible(path: Path) -> bool:
    return not path.name.startswith((".", "__MACOSX"))


Landmark = str | Sequence[str]  # a glob, or several of which one must match


@dataclass(frozen=True)
class Draw:
    """The shares of each class in a split that is made by CoOp's rule. Test takes the rest."""

    train: float = 0.5
    val: float = 0.2
    per_class: int | None = None


@dataclass(frozen=True, kw_only=True)
class Layout:
    reader: str
    images: Landmark
    needs: Sequence[Landmark] = ()
    copies: Sequence[str] = ()
    split_file: str | None = None
    fallback: Offer = ()
    fallback_reader: str | None = None

    # Options of single readers.
    ignore: Sequence[str] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    naming: str | None = None
    names: Mapping[str, str] = field(default_factory=dict)
    columns: Mapping[str, str] = field(default_factory=dict)
    batches: Mapping[str, str] = field(default_factory=dict)
    meta: str = ""
    lists: Mapping[str, str] = field(default_factory=dict)
    line: str = ""
    image: str = ""
    order: str | None = None
    draw: Draw | None = None


@dataclass(frozen=True, kw_only=True)
class CatalogueEntry:
    layout: Layout
    title: str = "The dataset"
    classes: int | None = None
    domains: Sequence[str] = ()
    files: Offer = ()
    manual: str = ""  # what to get by hand

    @property
    def offers(self) -> list[Offer]:
        """The preferred one first."""
        return [offer for offer in (self.files, self.layout.fallback) if offer]


# Where a catalogued dataset comes from: a copy on disk, a download, or the user's own hands.

_SEARCH_DEPTH = 3
_MOST_SUBFOLDERS = 40  # more are classes, which may hold a million files


class Location(NamedTuple):
    kind: Literal["copy", "download", "missing"]
    path: Path  # the copy, or the folder of the archives
    instructions: str = ""


def locate(
    name: str, entry: CatalogueEntry, data_dir: PathLike, path: PathLike | None = None
) -> Location:
    """Say where dataset `name` will come from. Quick and offline; `path` is the user's hint."""
    layout = entry.layout
    base = Path(path or data_dir).expanduser()
    candidates = [base / folder for folder in (name, *layout.copies)]
    if path:
        # CoOp's sun397/ holds the split files beside SUN397/, a copy in its own right.
        splits = [layout.split_file, *layout.lists.values()]
        holds_splits = any((base / file).exists() for file in splits if file)
        candidates = [base] if holds_splits else [*candidates, base]
    for candidate in candidates:
        if _is_copy(candidate, layout) or _is_copy_in_class_folders(candidate, entry):
            return Location("copy", candidate)

    archives = base if path else base / name
    offers = entry.offers
    if path and not any((archives / file.name).is_file() for files in offers for file in files):
        marks = ", ".join(_alternatives(need)[0] for need in (layout.images, *layout.needs))
        if layout.fallback_reader == "split_folders":
            marks += f"; or train/ and test/, each with {entry.classes} class folders"
        raise InputError(
            f"{path} holds neither a copy of {entry.title} nor its archives. A copy has {marks}. "
            "Correct `path`, or remove it."
        )
    if any(all(file.urls for file in lacking(files, archives)) for files in offers):
        return Location("download", archives)
    wanted = ", ".join(file.described for file in lacking(entry.files, archives))
    instructions = f"{entry.manual} Put {wanted} in {archives}, or an unpacked copy there."
    return Location("missing", archives, instructions.strip())


def find(root: Path, patterns: Landmark) -> Path | None:
    """The shallowest path under `root` that ends in one of the glob `patterns`.

    Archives, mirrors and libraries wrap the same files in different folders, so layouts name
    landmarks, not whole paths.
    """
    endings = [Path(pattern) for pattern in _alternatives(patterns)]
    for folder in _folders(root):
        for ending in endings:
            if len(ending.parts) == 1 or Path(os.path.abspath(folder)).match(str(ending.parent)):
                found = min(filter(is_visible, folder.glob(ending.name)), default=None)
                if found:
                    return found
    return None


def require(root: Path, patterns: Landmark) -> Path:
    found = find(root, patterns)
    if found is None:
        raise InputError(
            f"{root} has no {' or '.join(_alternatives(patterns))}, which this dataset needs. "
            "Complete it, or delete it to have the dataset downloaded."
        )
    return found


def subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        names = sorted(entry.name for entry in entries if entry.is_dir())
    return [folder / name for name in names if is_visible(folder / name)]


def _folders(root: Path) -> Iterator[Path]:
    """Walk breadth first, passing over class folders and folders that we unpacked."""
    level = [root]
    yield root
    for _ in range(_SEARCH_DEPTH):
        siblings = [subfolders(folder) for folder in level if os.access(folder, os.R_OK | os.X_OK)]
        level = [
            folder
            for family in siblings
            if len(family) <= _MOST_SUBFOLDERS
            for folder in family
            if not os.path.exists(folder / UNPACKED_MARK)
        ]
        yield from level


def _is_copy(folder: Path, layout: Layout) -> bool:
    if not folder.is_dir() or not find(folder, layout.images):
        return False
    if layout.split_file and find(folder, layout.split_file):
        return True  # it holds the labels too
    return all(find(folder, need) for need in layout.needs)


def _is_copy_in_class_folders(folder: Path, entry: CatalogueEntry) -> bool:
    """Such a copy has no landmark, so it must lie right in `folder` and have all the classes."""
    return entry.layout.fallback_reader == "split_folders" and all(
        (folder / split).is_dir() and len(subfolders(folder / split)) == entry.classes
        for split in ("train", "test")
    )


def _alternatives(patterns: Landmark) -> Sequence[str]:
    return [patterns] if isinstance(patterns, str) else patterns
