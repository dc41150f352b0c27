"""The append-only cache of encoded images.

A shard appears whole, under a name made from its keys, and is never changed. So jobs share a folder
without locks, and one that is killed loses only the shard that it was filling.
"""

import hashlib
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from frozencal.arrays import Array, read_arrays, write_arrays
from frozencal.errors import DamagedFileError

KEY = np.dtype("S16")
UNKNOWN = -1  # in place of a checksum of pixels that was never taken

SHARD_ROWS = 2048
SHARD_SECONDS = 30


class Encoded(NamedTuple):
    keys: Array
    values: Array
    pixel_checksums: Array  # of what the network was shown
    final_width: int


@dataclass(frozen=True)
class Pace:
    """The time that a loaded network took for some images, reading them included."""

    backbone: str
    images: int
    seconds: float
    threads: int


PACES: list[Pace] = []  # of this process; a job notes them in its usage


def append_shards(folder: Path, batches: Iterable[Encoded], renderer: str) -> None:
    """Store batches as they come, closing a shard when it is full or old.

    `renderer` names the code and library that made the pixels.
    """
    held: list[Encoded] = []
    rows, opened = 0, time.monotonic()
    for batch in batches:
        held.append(batch)
        rows += len(batch.keys)
        if rows >= SHARD_ROWS or time.monotonic() - opened > SHARD_SECONDS:
            _write_shard(folder, held, renderer)
            held, rows, opened = [], 0, time.monotonic()
    if held:
        _write_shard(folder, held, renderer)


class CachedRows:
    """Where in a folder's shards some keys lie. It holds no features, and nothing of other keys."""

    def __init__(self, folder: Path, keys: Array) -> None:
        self.folder = folder
        self.width = self.final_width = 0
        self.renderer = ""
        self._keys, self._first, self._slots = np.unique(
            keys, return_index=True, return_inverse=True
        )
        self._shard = np.full(len(self._keys), -1, np.int32)
        self._row = np.zeros(len(self._keys), np.int32)
        self._paths: list[Path] = []  # the shards in use
        self.refresh()

    def refresh(self) -> None:
        """Take in the shards that are new. A damaged one is removed, so its rows are missing."""
        for path in sorted(set(self.folder.glob("*.safetensors")) - set(self._paths)):
            try:
                self._index(path)
            except DamagedFileError:
                print(f"{path} is damaged; its images are encoded again")
                path.unlink(missing_ok=True)
            except FileNotFoundError:
                pass  # another job found it damaged first

    def missing(self) -> Array:
        """Positions of the keys that no shard holds; of equal keys, the first."""
        return np.sort(self._first[self._shard < 0])

    def holds(self, positions: Array) -> Array:
        return self._shard[self._slots[positions]] >= 0

    def read(self, positions: Array) -> Encoded:
        slots = self._slots[positions]
        shards, rows = self._shard[slots], self._row[slots]
        values = np.empty((len(slots), self.width), np.float32)
        checksums = np.empty(len(slots), np.int64)
        for shard in np.unique(shards):
            # Mapped anew each time: the pages of a mapping that stays open count as our memory.
            arrays = read_arrays(self._paths[shard], "shard", verify=False)[0]
            here = shards == shard
            values[here] = arrays["values"][rows[here]]
            checksums[here] = arrays["pixel_checksums"][rows[here]]
        return Encoded(self._keys[slots], values, checksums, self.final_width)

    def pieces(self) -> Iterator[Array]:
        """Yield the features of all keys, in their order, a bounded number of rows at a time."""
        for positions in in_batches(np.arange(len(self._slots)), SHARD_ROWS):
            yield self.read(positions).values

    def _index(self, path: Path) -> None:
        keys = read_arrays(path, "shard", verify=False)[0]["keys"].view(KEY)
        slots = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        rows = np.flatnonzero((self._keys[slots] == keys) & (self._shard[slots] < 0))
        if len(rows):
            arrays, metadata = read_arrays(path, "shard")
            self._shard[slots[rows]], self._row[slots[rows]] = len(self._paths), rows
            self.width, self.final_width = arrays["values"].shape[1], metadata["final_width"]
            self.renderer = metadata["renderer"]
            self._paths.append(path)


def in_batches(positions: Array, size: int) -> Iterator[Array]:
    return (positions[start : start + size] for start in range(0, len(positions), size))


def _write_shard(folder: Path, batches: list[Encoded], renderer: str) -> None:
    *columns, widths = zip(*batches, strict=True)
    keys, values, checksums = map(np.concatenate, columns)
    name = hashlib.blake2b(keys.tobytes(), digest_size=12).hexdigest()
    arrays = {"keys": keys.view(np.uint8), "values": values, "pixel_checksums": checksums}
    metadata = {"final_width": widths[0], "renderer": renderer}
    write_arrays(folder / f"{name}.safetensors", "shard", arrays, metadata)
