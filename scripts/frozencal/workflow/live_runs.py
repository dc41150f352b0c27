"""The runs that are alive in a working folder, and the files that each has claimed.

This takes the place of Snakemake's locks. Those outlive a killed run, and the first run to end
deletes those of all others.
"""

import atexit
import fcntl
import json
import os
import random
import shutil
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from frozencal.errors import InputError
from frozencal.files import atomic, write_text

RUNS = Path(".snakemake", "frozencal.runs")
EVERYTHING = "*"  # what `clean` claims
_PROCESS, _CLAIM = "process.json", "claim.json"
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")  # the same in all of a machine's containers
_ATTEMPTS = 3


@dataclass(frozen=True)
class _Process:
    host: str
    boot: str
    pid: int
    started: float


def _this_process() -> _Process:
    boot = _BOOT_ID.read_text() if _BOOT_ID.exists() else ""
    return _Process(socket.gethostname(), boot, os.getpid(), psutil.Process().create_time())


@dataclass(frozen=True)
class _OtherRun:
    folder: Path
    process: _Process
    is_certain: bool  # that it is alive. On another machine `flock` may not show it

    def clash(self, reads: set[str], writes: set[str]) -> str | None:
        """A file that one of the two runs makes and the other uses."""
        try:
            claim = json.loads((self.folder / _CLAIM).read_bytes())
        except FileNotFoundError:  # it is still planning, and will see this run's claim
            return None
        if EVERYTHING in {*writes, *claim["writes"]}:
            return "the cache"
        shared = writes.intersection(claim["reads"]) | (reads | writes).intersection(
            claim["writes"]
        )
        return min(shared, default=None)

    def refusal(self, file: str) -> InputError:
        who = f"process {self.process.pid} on {self.process.host}"
        if self.is_certain:
            return InputError(
                f"Another run is alive in this folder ({who}), and both need {file}. "
                "Start again once it has ended; the work that they share is done once."
            )
        return InputError(
            f"Another run may be alive in this folder ({who}), and both need {file}. This "
            f"machine cannot tell. Start again there, or if it has ended, delete {self.folder}."
        )


class LiveRun:
    """This run's private folder, which others take as its sign of life."""

    def __init__(self) -> None:
        self.folder, self._process = RUNS / os.urandom(8).hex(), _this_process()
        atexit.register(shutil.rmtree, self.folder.absolute(), ignore_errors=True)
        with atomic(self.folder / _PROCESS) as partial:
            partial.write_text(json.dumps(vars(self._process)))
            with suppress(OSError):  # a file system without locks
                fcntl.flock(os.open(partial, os.O_RDWR), fcntl.LOCK_EX)  # until this process ends

    def is_alone(self) -> bool:
        return not list(self._others())

    def claim(self, reads: Iterable[str], writes: Iterable[str]) -> None:
        """Stop if another run uses a file that this one makes, or makes one that this one uses."""
        reads, writes = set(reads), set(writes)
        # Each run claims before it looks, so of two at least one sees the other. If both do, both
        # step back for a random while.
        for attempt in range(_ATTEMPTS):
            time.sleep(random.random() * attempt / 2)
            write_text(self.folder / _CLAIM, json.dumps({"reads": [*reads], "writes": [*writes]}))
            clashes = [(run, file) for run in self._others() if (file := run.clash(reads, writes))]
            if not clashes:
                return
            (self.folder / _CLAIM).unlink()
        other, file = clashes[0]
        raise other.refusal(file)

    def _others(self) -> Iterator[_OtherRun]:
        """Those that are not known to have ended. What the ended ones left is removed."""
        ours = self._process
        for folder in sorted(set(RUNS.iterdir()) - {self.folder}):
            try:
                theirs = _Process(**json.loads((folder / _PROCESS).read_bytes()))
            except (FileNotFoundError, NotADirectoryError):  # it is just coming or going
                continue
            is_here = theirs.host == ours.host or (ours.boot and theirs.boot == ours.boot)
            if _is_locked(folder / _PROCESS) or (is_here and _is_running(theirs)):
                yield _OtherRun(folder, theirs, is_certain=True)
            elif is_here:
                shutil.rmtree(folder, ignore_errors=True)
            elif (folder / _CLAIM).exists():
                yield _OtherRun(folder, theirs, is_certain=False)


def _is_locked(file: Path) -> bool:
    try:
        with open(file, "rb") as opened:
            fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _is_running(process: _Process) -> bool:
    try:
        found = psutil.Process(process.pid)
        # A number is given out again, but not within the seconds by which a clock gets corrected.
        is_same = abs(found.create_time() - process.started) < 60
        return bool(is_same and found.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)
