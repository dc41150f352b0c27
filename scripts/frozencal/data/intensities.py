"""Deep images: which stored values become black and white."""

from collections.abc import Iterable

import numpy as np

from frozencal.arrays import Array

Range = tuple[float, float]

_UNIT, _BYTE, _WORD = (0.0, 1.0), (0.0, 255.0), (0.0, 65535.0)
_USUAL_FILL = 0.25  # a dataset that spans this much of a usual range is shown in that range
_NO_DATA = (-999, -9999, -32767, -32768, -99999)  # as maps and instruments mark a missing pixel
_NO_DATA_BEYOND = 1e20
_FAR = 20  # an extreme value this many spreads away from all others is a mark too


def to_8_bits(values: Array, ends: Range | None) -> Array:
    """Scale to `ends`. Without them: to the type's usual range if it fits, else to its own."""
    if values.dtype == np.uint8:
        return values
    usual = _usual_ranges(values.dtype.kind == "f", values.ndim == 3)
    is_16_bit_colour = values.ndim == 3 and values.dtype.kind == "u" and values.itemsize == 2
    with np.errstate(over="ignore"):
        floats = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
        own = float(floats.min()), float(floats.max())
        low, high = ends or next((each for each in usual if _holds(each, own)), own)
        if is_16_bit_colour and (low, high) == _WORD:
            return (values >> 8).astype(np.uint8)  # as Pillow reads 16-bit colour in a PNG
        scaled = np.rint((floats - low) * (255 / ((high - low) or 1)))
    return np.where(np.isfinite(values), scaled.clip(0, 255), 0).astype(np.uint8)


def measured_range(values: Array) -> Range | None:
    """The lowest and highest values of one image, without its marks for missing pixels."""
    values = values[np.abs(values.astype(np.float64)) < _NO_DATA_BEYOND]
    levels = np.unique(values).astype(np.float64)
    if len(levels) and levels[0] in _NO_DATA:
        levels = levels[1:]
    if len(levels) > 3:
        inner = levels[-2] - levels[1]
        start = int(levels[1] - levels[0] > _FAR * inner)
        levels = levels[start : len(levels) - int(levels[-1] - levels[-2] > _FAR * inner)]
    return (float(levels[0]), float(levels[-1])) if len(levels) else None


def dataset_range(ranges: Iterable[Range]) -> Range:
    """One range for all images, so that equal values look equal in each."""
    lows, highs = zip(*ranges, strict=True)
    low, high = min(lows), max(highs)
    for usual in (_UNIT, _BYTE, _WORD):
        if _holds(usual, (low, high)) and high - low >= _USUAL_FILL * usual[1]:
            return usual
    return low, high if high > low else low + 1


def _usual_ranges(is_float: bool, is_colour: bool) -> list[Range]:
    return [_UNIT if is_float else _WORD, *([_BYTE] if is_colour else [])]


def _holds(outer: Range, inner: Range) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]
