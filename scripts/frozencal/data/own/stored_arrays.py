"""An array in a user's file, whose shape is known before its values are read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from frozencal.arrays import Array

PIECE_ROWS = 2048


@dataclass(frozen=True)
class StoredArray:
    name: str  # "" for the only array of a file that names none
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[], Array]
    stream: Callable[[int], Iterator[Array]] | None = None  # so many rows at a time

    def pieces(self) -> Iterator[Array]:
        if self.stream:
            return self.stream(PIECE_ROWS)
        values = self.read()
        return (values[start : start + PIECE_ROWS] for start in range(0, len(values), PIECE_ROWS))


def held(name: str, values: Array) -> StoredArray:
    """An array that is in memory or mapped."""
    return StoredArray(name, values.shape, values.dtype, lambda: values)


def from_bfloat16(bits: Array) -> Array:
    """NumPy has no such type. Its 16 bits are the top half of a float32."""
    return (bits.astype(np.uint32) << 16).view(np.float32)
