"""Features, predictions, labels and groups as users hand them over, checked at every door."""

import math
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from frozencal.arrays import Array
from frozencal.errors import InputError, did_you_mean
from frozencal.findings import Finding, warn

# Labels, groups and numbers as users hand them over, checked and made into arrays.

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


# Probabilities or logits as users hand them over, checked and made into finite logits.

MASK = -1e15  # a logit this low rules its class out, as -infinity does
WIDEST_GAP = 1e6  # gives probability 0 at every allowed temperature
_SUM_TOLERANCE = 1e-2  # bfloat16 rounding moves a row's sum by up to 4e-3
_LEAST_PROBABILITY = float(np.finfo(np.float32).tiny)

Kind = Literal["probabilities", "logits"]


@dataclass(frozen=True)
class PredictionForm:
    """How one set of predictions became logits, so that later ones are treated alike."""

    kind: Kind
    classes: int
    masked_gap: float  # how far under its row's highest logit a masked class is put

    @classmethod
    def of(cls, kind: Kind, table: Array) -> "PredictionForm":
        """Calibrators need finite numbers. Twice the widest real gap is still probability 0."""
        gaps = table.max(axis=1, keepdims=True) - table
        widest = gaps[gaps < WIDEST_GAP].max()
        return cls(kind, table.shape[1], float(max(2 * widest, -np.log(_LEAST_PROBABILITY))))

    def logits(self, table: Array) -> Array:
        """Rows are not shifted, since vector scaling would answer differently for them."""
        if table.shape[1] != self.classes:
            raise InputError(
                f"These {self.kind} have {table.shape[1]} classes, "
                f"and the calibrator was fitted on {self.classes}."
            )
        if self.kind == "probabilities":
            return np.log(table.clip(_LEAST_PROBABILITY))
        highest = table.max(axis=1, keepdims=True)
        return np.where(highest - table < WIDEST_GAP, table, highest - self.masked_gap)


def prediction_table(kind: Kind, given: Any) -> Array:
    """Checked [rows, classes]. A single column is that of the second of two classes."""
    values = as_numbers(kind, given)
    table = _with_both_columns(kind, values)
    require_table(kind, table)
    if kind == "probabilities":
        require_probabilities(kind, table, "pass them as logits=")
    else:
        require_logits(table)
        warn_if_probabilities(
            _with_both_columns("probabilities", values), "Pass them as probabilities="
        )
    return table


def require_table(name: str, values: Array) -> None:
    if values.ndim != 2 or values.shape[0] < 1 or values.shape[1] < 2:
        raise InputError(
            f"{name} must have shape [rows, classes], with at least 1 row and a column for each "
            f"of at least 2 classes, not {list(values.shape)}."
        )


def require_probabilities(name: str, table: Array, fix_for_logits: str) -> None:
    if not np.isfinite(table).all():
        raise InputError(f"{name} holds NaN or infinity. Remove those rows.")
    if not (valid := _rows_of_probabilities(table)).all():
        raise InputError(
            f"{name} must be probabilities, but row {valid.argmin()} has a negative value or does "
            f"not sum to 1. If these are logits, {fix_for_logits}."
        )


def require_logits(table: Array) -> None:
    if not (table < np.inf).all():
        raise InputError("logits holds NaN or +infinity. Remove those rows.")
    if (table <= MASK).all(axis=1).any():
        raise InputError("A row of logits is -infinity or masked in every class. Remove it.")


def warn_if_probabilities(logits: Array, fix: str) -> None:
    if _rows_of_probabilities(logits.clip(MASK)).all():
        warn(Finding("logits_like_probabilities", fix=fix), stacklevel=3)


def _with_both_columns(kind: Kind, values: Array) -> Array:
    if values.ndim != 1 and values.shape[1:] != (1,):
        return values
    second = values.ravel()
    first = 1 - second if kind == "probabilities" else np.zeros_like(second)
    return np.column_stack([first, second])


def _rows_of_probabilities(table: Array) -> Array:
    valid: Array = (np.abs(table.sum(axis=1) - 1) <= _SUM_TOLERANCE) & (table.min(axis=1) >= 0)
    return valid
