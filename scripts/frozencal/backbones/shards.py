"""The append-only cache of encoded images.

A shard appears whole, under a name made from its keys, and is never changed. So jobs share a folder
without locks, and one that is killed loses only the shard that it was filling.
"""

import hashlib
import time
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from frozencal.errors import DamagedFileError
from frozencal.records.arrays import Array
from frozencal.storage.arrays import read_arrays, write_arrays

KEY = np.dtype("S16")

SHARD_ROWS = 2048
SHARD_SECONDS = 30


def append_shards(folder: Path, batches: Iterable[tuple[Array, Array]], final_width: int) -> None:
    """Store (keys, features) batches as they come, closing a shard when it is full or old."""
    held: list[tuple[Array, Array]] = []
    rows, opened = 0, time.monotonic()
    for batch in batches:
        held.append(batch)
        rows += len(batch[0])
        if rows >= SHARD_ROWS or time.monotonic() - opened > SHARD_SECONDS:
            _write_shard(folder, held, final_width)
            held, rows, opened = [], 0, time.monotonic()
    if held:
        _write_shard(folder, held, final_width)


class CachedRows:
    """Where in a folder's shards some keys lie. It holds no features, and nothing of other keys."""

    def __init__(self, folder: Path, keys: Array) -> None:
        self.folder = folder
        self.width = self.final_width = 0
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

    def pieces(self) -> Iterator[Array]:
        """Yield the features of all keys, in their order, a bounded number of rows at a time."""
        for start in range(0, len(self._slots), SHARD_ROWS):
            slots = self._slots[start : start + SHARD_ROWS]
            shards, rows = self._shard[slots], self._row[slots]
            piece = np.empty((len(slots), self.width), np.float32)
            for shard in np.unique(shards):
                # Mapped anew each time: the pages of a mapping that stays open count as our memory.
                values = read_arrays(self._paths[shard], "shard")[0]["values"]
                piece[shards == shard] = values[rows[shards == shard]]
            yield piece

    def _index(self, path: Path) -> None:
        arrays, metadata = read_arrays(path, "shard")
        keys = arrays["keys"].view(KEY)
        slots = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        rows = np.flatnonzero((self._keys[slots] == keys) & (self._shard[slots] < 0))
        if len(rows):
            if _checksum(keys, arrays["values"]) != metadata["checksum"]:
                raise DamagedFileError(path, "its checksum is wrong")
            self._shard[slots[rows]], self._row[slots[rows]] = len(self._paths), rows
            self.width, self.final_width = arrays["values"].shape[1], metadata["final_width"]
            self._paths.append(path)


def _write_shard(folder: Path, batches: list[tuple[Array, Array]], final_width: int) -> None:
    keys, values = (np.concatenate(parts) for parts in zip(*batches, strict=True))
    name = hashlib.blake2b(keys.tobytes(), digest_size=12).hexdigest()
    arrays = {"keys": keys.view(np.uint8), "values": values}
    metadata = {"final_width": final_width, "checksum": _checksum(keys, values)}
    write_arrays(folder / f"{name}.safetensors", "shard", arrays, metadata)


def _checksum(keys: Array, values: Array) -> int:
    return zlib.crc32(values.data, zlib.crc32(keys.tobytes()))
