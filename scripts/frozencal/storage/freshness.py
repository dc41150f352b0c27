"""A job's key describes files as they were at planning, so a job stops if one has changed since.

Otherwise its result would be cached under the old key, and reported once the change was undone.
"""

import os
import stat
import sys
from pathlib import Path

from frozencal.errors import InputError
from frozencal.storage.places import CACHE

PLANNED_AT = "FROZENCAL_PLANNED_AT"  # in nanoseconds, handed to jobs through the environment

_planned_at: int | None = None


def start_watching() -> None:
    """For jobs only. Elsewhere the checks below do nothing."""
    global _planned_at
    _planned_at = int(os.environ[PLANNED_AT]) if PLANNED_AT in os.environ else None


def require_unchanged(*paths: str | Path) -> None:
    """Stop if a user's file was written, or if its path may now lead to another file."""
    if _planned_at is None:
        return
    here = Path.cwd()
    for path in (here / each for each in paths):
        if path.is_relative_to(here / CACHE):
            continue
        if _was_written(path, _planned_at) or _was_rerouted(path, _planned_at, here):
            raise changed_since_planning(path)


def require_unchanged_code() -> None:
    if _planned_at is None:
        return
    for name in [name for name in [*sys.modules] if name.startswith("frozencal.")]:
        file = sys.modules[name].__file__
        if file and _was_written(file, _planned_at):
            raise changed_since_planning(file)


def changed_since_planning(path: str | Path) -> InputError:
    return InputError(
        f"{path} changed after this run was planned. Run the same command again; "
        "finished work is kept."
    )


def _was_written(path: str | Path, since: int) -> bool:
    try:
        return os.stat(path).st_ctime_ns > since
    except OSError:  # whoever reads the file reports it
        return False


def _was_rerouted(path: Path, since: int, here: Path) -> bool:
    """Whether a link on the way is new, or a folder was moved into place."""
    for step in (path, *path.parents):
        try:
            status = step.lstat()
        except OSError:  # whoever reads the file reports it
            continue
        is_link = stat.S_ISLNK(status.st_mode)
        if is_link and not step.exists():
            continue
        # A new entry sets both of a folder's times, and a move only one.
        was_put = is_link or status.st_ctime_ns != status.st_mtime_ns
        if was_put and status.st_ctime_ns > since and not here.is_relative_to(step):
            return True
        if is_link and _was_rerouted(step.parent / step.readlink(), since, here):
            return True
    return False
