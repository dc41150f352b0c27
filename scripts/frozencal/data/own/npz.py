"""Arrays in a user's .npz file, read piece by piece and never unpickled."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np
from numpy.lib import format as npy

from frozencal.errors import InputError
from frozencal.records.arrays import Array

PIECE_ROWS = 2048


@dataclass(frozen=True)
class StoredArray:
    path: str
    name: str
    shape: tuple[int, ...]
    column_major: bool
    dtype: np.dtype

    def read(self) -> Array:
        if self.dtype.hasobject:
            raise InputError(
                f"{self.path}: {self.name} holds Python objects, and reading those can run code. "
                f"Save it as numbers or text, such as np.asarray({self.name}, dtype=str)."
            )
        with _opened(self.path) as archive, archive.open(f"{self.name}.npy") as member:
            return npy.read_array(member, allow_pickle=False)

    def pieces(self) -> Iterator[Array]:
        """A matrix's rows, `PIECE_ROWS` at a time."""
        rows, width = self.shape
        if self.column_major:  # no row is whole before the end of the data
            yield from np.split(self.read(), range(PIECE_ROWS, rows, PIECE_ROWS))
            return
        with _opened(self.path) as archive, archive.open(f"{self.name}.npy") as member:
            _read_header(member)
            for start in range(0, rows, PIECE_ROWS):
                count = min(PIECE_ROWS, rows - start)
                data = member.read(count * width * self.dtype.itemsize)
                yield np.frombuffer(data, self.dtype).reshape(count, width)


def list_arrays(path: str) -> list[StoredArray]:
    """Read only the headers."""
    arrays = []
    with _opened(path) as archive:
        for name in sorted(name for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(name) as member:
                arrays.append(StoredArray(path, name.removesuffix(".npy"), *_read_header(member)))
    return arrays


def _read_header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    is_first_version = npy.read_magic(member) == (1, 0)
    return (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(member)


@contextmanager
def _opened(path: str) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError) as error:
        raise InputError(
            f"{path} is not a whole .npz file ({error}). "
            "Write it with np.savez(path, train_x=..., train_y=...)."
        ) from error
