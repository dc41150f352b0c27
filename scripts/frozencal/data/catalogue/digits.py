"""The dataset that needs no download: scikit-learn's handwritten digits."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from frozencal.arrays import Array
from frozencal.data.source import Entry, Listing, Problems, Source
from frozencal.errors import InputError, did_you_mean
from frozencal.files import atomic

DIGIT_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")

# Known here so that planning need not import scikit-learn.
_ROWS: dict[str | None, int] = {None: 1797, "captions": 899, "adaptation": 898}


def count_digits(source: Source) -> int:
    if source.embedded != "digits":
        raise InputError(f'There is no embedded dataset "{source.embedded}". Use "digits".')
    if source.part not in _ROWS:
        raise InputError(f'The digits have no part "{source.part}". Use captions or adaptation.')
    return _ROWS[source.part]


def read_digits(source: Source, store_dir: Path) -> Listing:
    """Pack the digits, or one of two disjoint stratified halves, as 8 x 8 greys."""
    from sklearn.datasets import load_digits

    count = count_digits(source)
    digits = load_digits()
    images = np.rint(digits.images * (255 / 16)).astype(np.uint8)
    if source.style:
        images = restyle(images, source.style)
    store = store_dir / "digits.npy"
    with atomic(store) as partial, partial.open("wb") as file:
        np.save(file, images)

    rows = np.argsort(digits.target, kind="stable")
    if count < len(rows):
        rows = rows[source.part == "adaptation" :: 2]
    entries = [
        Entry(f"{label}/{row:04}", str(store), str(label), row=row)
        for row, label in zip(rows.tolist(), digits.target[rows].tolist(), strict=True)
    ]
    names = {str(digit): name for digit, name in enumerate(DIGIT_NAMES)}
    return Listing(entries, Problems("digits"), [*names], names)


STYLES: dict[str, Callable[[Array], Array]] = {
    "sideways": lambda images: np.rot90(images, axes=(1, 2)).copy(),
}


def restyle(images: Array, style: str) -> Array:
    """Redraw uint8 [N, 8, 8] digits."""
    if style not in STYLES:
        raise InputError(
            f'The digits have no style "{style}"{did_you_mean(style, STYLES)}. '
            f"Set `style` to one of: {', '.join(STYLES)}."
        )
    return STYLES[style](images)
