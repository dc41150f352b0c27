"""Arrays, whole or made piece by piece."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Streamed:
    """An array that is made while it is written: `pieces` give its values in C order."""

    shape: tuple[int, ...]
    dtype: DTypeLike
    pieces: Iterable[Array]
