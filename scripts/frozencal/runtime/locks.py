"""Let a run start after one that was killed, without `--unlock`."""

import fcntl
import os
import shutil
from contextlib import suppress
from pathlib import Path

# Every live run holds a shared lock on this file, which the system drops when the run ends.
_ALIVE = Path(".snakemake", "frozencal.alive")


def release_stale_locks() -> bool:
    """Remove Snakemake's locks unless a run in this folder is alive. True if none is seen."""
    try:
        with open(_ALIVE, "r+b") as alive:
            fcntl.flock(alive, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(_ALIVE.with_name("locks"), ignore_errors=True)
    except OSError as error:  # held, not there yet, or a file system without locks
        return not isinstance(error, BlockingIOError)
    return True


def mark_alive() -> None:
    _ALIVE.parent.mkdir(exist_ok=True)
    alive = os.open(_ALIVE, os.O_CREAT | os.O_RDWR)  # stays open
    with suppress(OSError):
        fcntl.flock(alive, fcntl.LOCK_SH)
