"""Labels, groups and numbers as users hand them over, checked and made into arrays."""

import math
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from frozencal.errors import InputError, did_you_mean
from frozencal.records.arrays import Array

_CLASSES_SHOWN = 10


def as_numbers(name: str, values: Any) -> Array:
    """In float64."""
    if hasattr(values, "detach"):  # a tensor, perhaps on a GPU or of a type that NumPy lacks
        values = values.detach().cpu().double().numpy()
    try:
        array = np.asarray(values)
        if array.dtype == object:  # as a data frame with nullable columns gives
            array = np.asarray(array.tolist())
    except ValueError as error:
        raise InputError(f"The rows of {name} differ in length.") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, not values of type {array.dtype}.")
    return array.astype(np.float64)


def class_indices(
    labels: Any, classes: Sequence[str], rows: int, fix: str = "Rename it, or leave its rows out."
) -> Array:
    """Labels are class names, in any letter case. They may be positions if no name is a number."""
    plain_names = [_plain(name) for name in classes]
    uses = Counter(plain_names)
    # Classes that differ only in spelling, such as "a" and "A", must be named exactly.
    index_of = {name: index for index, name in enumerate(plain_names) if uses[name] == 1}
    if not any(isinstance(name, float) for name in plain_names):
        index_of |= {float(index): index for index in range(len(classes))}
    exact = {name: index for index, name in enumerate(classes)}
    texts = _texts("labels", labels, rows)
    found = {text: exact.get(text, index_of.get(_plain(text))) for text in dict.fromkeys(texts)}
    if unknown := [text for text, index in found.items() if index is None]:
        more = ", ..." if len(classes) > _CLASSES_SHOWN else ""
        raise InputError(
            f'The label "{unknown[0]}"{did_you_mean(unknown[0], classes)} is not among the classes '
            f"({', '.join(classes[:_CLASSES_SHOWN])}{more}). {fix}"
        )
    return np.array([found[text] for text in texts], np.int64)


def group_indices(groups: Any, rows: int) -> Array:
    """A row whose group is "" is alone in one, as all are without `groups`."""
    if groups is None:
        return np.arange(rows)
    names = np.array(_texts("groups", groups, rows))
    numbers = np.unique(names, return_inverse=True)[1]
    return np.where(names == "", rows + np.arange(rows), numbers)


def _texts(name: str, values: Any, rows: int) -> list[str]:
    column = np.asarray(values.tolist() if hasattr(values, "detach") else values, object)
    if column.shape not in {(rows,), (rows, 1)}:
        raise InputError(
            f"{name} must have one entry for each of the {rows:,} rows, "
            f"not shape {list(column.shape)}."
        )
    if (missing := pd.isna(column.ravel())).any():
        raise InputError(f"{name} has no value in row {missing.argmax()}. Fill it in.")
    return [str(value) for value in column.ravel()]


def _plain(text: str) -> str | float:
    """`Cat` is `cat`, `3.0` is `3`, and `True` is `1`."""
    try:
        number = float({"False": "0", "True": "1"}.get(text, text))
    except ValueError:
        number = math.nan
    # `float` also reads words such as "Infinity".
    is_number = math.isfinite(number)
    return number if is_number else unicodedata.normalize("NFKC", text).casefold().strip()
