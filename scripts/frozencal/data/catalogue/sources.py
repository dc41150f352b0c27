"""Where a catalogued dataset comes from: a copy on disk, a download, or the user's own hands."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from frozencal.data.catalogue.entries import CatalogueEntry, Landmark, Layout
from frozencal.data.catalogue.files import UNPACKED_MARK, is_visible, lacking
from frozencal.errors import InputError
from frozencal.files import PathLike

_SEARCH_DEPTH = 3
_CROWD = 40  # more subfolders than this are classes, which may hold a million files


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
        if _is_copy(candidate, layout):
            return Location("copy", candidate)

    archives = base if path else base / name
    offers = entry.offers
    if path and not any((archives / file.name).is_file() for files in offers for file in files):
        raise InputError(
            f"{path} holds neither a copy of {entry.title} nor its archives. A copy has "
            f"{', '.join(_alternatives(need)[0] for need in _landmarks(layout))}. "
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
        broods = [subfolders(folder) for folder in level if os.access(folder, os.R_OK | os.X_OK)]
        level = [
            folder
            for brood in broods
            if len(brood) <= _CROWD
            for folder in brood
            if not os.path.exists(folder / UNPACKED_MARK)
        ]
        yield from level


def _is_copy(folder: Path, layout: Layout) -> bool:
    if not folder.is_dir() or not find(folder, layout.images):
        return False
    if layout.split_file and find(folder, layout.split_file):
        return True  # it holds the labels too
    return all(find(folder, need) for need in layout.needs)


def _landmarks(layout: Layout) -> list[Landmark]:
    return [layout.images, *layout.needs]


def _alternatives(patterns: Landmark) -> Sequence[str]:
    return [patterns] if isinstance(patterns, str) else patterns
