"""A job's key describes files as they were at planning, so a job stops if one has changed since.

Otherwise its result would be cached under the old key, and reported once the change was undone.
"""

import os
import sys
from pathlib import Path

from frozencal.storage.errors import InputError

PLANNED_AT = "FROZENCAL_PLANNED_AT"  # in nanoseconds, handed to jobs through the environment

_planned_at: int | None = None


def start_watching() -> None:
    """For jobs only. Elsewhere the checks below do nothing."""
    global _planned_at
    _planned_at = int(os.environ[PLANNED_AT]) if PLANNED_AT in os.environ else None


def require_unchanged(*paths: str | Path) -> None:
    if _planned_at is None:
        return
    for path in paths:
        changed = os.path.exists(path) and os.stat(path).st_ctime_ns > _planned_at
        if changed and not Path(path).absolute().is_relative_to(Path("results/cache").absolute()):
            raise InputError(
                f"{path} changed after this run was planned. Run the same command again; "
                "finished work is kept."
            )


def require_unchanged_code() -> None:
    if _planned_at is not None:
        ours = [module for name, module in [*sys.modules.items()] if name.startswith("frozencal.")]
        require_unchanged(*(module.__file__ for module in ours if module.__file__))
