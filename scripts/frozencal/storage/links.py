"""Second names for files, which take no room."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from frozencal.storage.files import PathLike


def link_or_copy(source: PathLike, destination: PathLike) -> None:
    try:
        os.link(source, destination)
    except OSError:  # a file system without hard links
        shutil.copy2(source, destination)


def link_into(folder: PathLike, files: Mapping[str, str]) -> None:
    """Give each file its name under `folder`, with the suffix that it has."""
    for name, source in files.items():
        destination = Path(folder, name + Path(source).suffix)
        destination.parent.mkdir(parents=True, exist_ok=True)
        link_or_copy(source, destination)
