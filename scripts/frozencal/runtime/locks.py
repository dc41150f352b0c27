"""Let a run start after one that was killed, without `--unlock`."""

import fcntl
import os
import shutil
from contextlib import suppress
from pathlib import Path


def release_stale_locks(state: Path = Path(".snakemake")) -> bool:
    """Remove Snakemake's locks unless another run in this folder is alive. True if none is seen."""
    state.mkdir(exist_ok=True)
    # Every run holds a shared lock on this file, which the system drops when the run ends.
    alive, is_alone = os.open(state / "frozencal.alive", os.O_CREAT | os.O_RDWR), True
    try:
        fcntl.flock(alive, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(state / "locks", ignore_errors=True)
    except OSError as error:  # held, or a file system without locks
        is_alone = not isinstance(error, BlockingIOError)
    with suppress(OSError):
        fcntl.flock(alive, fcntl.LOCK_SH)
    return is_alone
