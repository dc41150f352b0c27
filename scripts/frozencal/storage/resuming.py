"""Finding the state that an earlier job saved, though that job had another key."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from frozencal.errors import DamagedFileError
from frozencal.storage.arrays import read_arrays
from frozencal.storage.files import PathLike, atomic


def state_file(folders: Sequence[PathLike], name: str) -> Path:
    """The file `name` in the first folder, made a copy of the furthest state that any holds."""
    files = [Path(folder, name) for folder in folders]
    furthest = max(files, key=_epochs_done)
    if furthest != files[0]:
        with atomic(files[0]) as partial:
            shutil.copyfile(furthest, partial)
    return files[0]


def _epochs_done(file: Path) -> int:
    try:
        return int(read_arrays(file, "training state")[1]["done"])
    except (FileNotFoundError, DamagedFileError):
        return 0
