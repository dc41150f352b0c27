"""Features, predictions, labels and groups as users hand them over. Every door checks them here."""

import math
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from frozencal.arrays import Array
from frozencal.errors import InputError, did_you_mean

Outputs = Literal["logits", "probabilities"]

MASK = -1e15  # a logit this low stands for -infinity
_CLASSES_SHOWN = 10
_SUM_TOLERANCE = 0.05  # by which a row of rounded probabilities may miss 1
_RULED_OUT = 1e4  # a logit this far under its row's highest, such as -infinity, is a mask
_LEAST_GAP_OF_RULED_OUT = -math.log(1e-12)


def on_host(values: Any) -> Any:
    """A tensor may be on a GPU, need a gradient, or have a type that NumPy lacks."""
    if not hasattr(values, "detach"):
        return values
    values = values.detach().cpu()
    is_narrow = values.is_floating_point() and values.element_size() < 4
    return (values.float() if is_narrow else values).numpy()


def as_numbers(name: str, values: Any, dtype: type = np.float64) -> Array:
    try:
        array = np.asarray(on_host(values))
        if array.dtype == object:  # as a data frame with nullable columns gives
            array = np.asarray(array.tolist())
    except ValueError as error:
        raise InputError(f"The rows of {name} differ in length.") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, not values of type {array.dtype}.")
    return array.astype(dtype, copy=False)


# Features


def in_column_order(features: Any, columns: Sequence[str]) -> Any:
    """A data frame's columns go by name, if the model knows their names."""
    if not (len(columns) and hasattr(features, "columns")):
        return features
    given = {str(name): name for name in features.columns}
    if missing := [name for name in columns if name not in given]:
        raise InputError(
            f'features lacks the column "{missing[0]}", which the model was trained on. '
            "Add it, or pass an array with the columns in the order of training."
        )
    return features[[given[name] for name in columns]]


def checked_features(name: str, features: Any, widths: Sequence[int] = ()) -> Array:
    """Finite float32 [rows, width], of one of the `widths` if any are given."""
    values = as_numbers(name, features, np.float32)
    if values.ndim != 2 or (widths and values.shape[1] not in widths):
        raise InputError(
            f"{name} has shape {values.shape}, and this model takes "
            f"[rows, {widths[0] if widths else 'width'}]. Use the backbone that it was trained on."
        )
    if not (finite := np.isfinite(values).all(axis=1)).all():
        raise InputError(
            f"{name} holds NaN or infinity in row {finite.argmin()}. Remove such rows."
        )
    return values


# Predictions


def checked_predictions(name: str, given: Any, kind: Outputs, how_to_say: str = "{}=") -> Array:
    """[rows, classes] of the `kind` that they claim to be. One column is the second of two.

    `how_to_say` is the argument or key with which the user names a kind.
    """
    values = as_numbers(name, given)
    is_single = values.ndim == 1 or values.shape[1:] == (1,)
    as_shares = np.column_stack([1 - values, values]) if is_single else values
    table = np.column_stack([np.zeros_like(values), values]) if is_single else values
    table = table if kind == "logits" else as_shares
    if table.ndim != 2 or table.shape[0] < 1 or table.shape[1] < 2:
        raise InputError(
            f"{name} must have shape [rows, classes], with at least 1 row and a column for each "
            f"of at least 2 classes, not {list(values.shape)}."
        )
    if not (usable := (table < np.inf).all(axis=1) & (table > MASK).any(axis=1)).all():
        raise InputError(
            f"{name} holds NaN or infinity, or masks every class, in row {usable.argmin()}. "
            "Remove such rows."
        )
    are_shares = (as_shares.min(axis=1) >= -1e-6) & (
        np.abs(as_shares.clip(-1, 2).sum(axis=1) - 1) <= _SUM_TOLERANCE
    )
    if kind == "probabilities" and not are_shares.all():
        raise InputError(
            f"{name} must be probabilities, but row {are_shares.argmin()} has a negative value or "
            f"does not sum to 1. If these are logits, give {how_to_say.format('logits')}."
        )
    # A few rows of logits can look so by chance.
    if kind == "logits" and are_shares.all() and len(table) >= (30 if is_single else 3):
        raise InputError(
            f"{name} is given as logits, but every row lies in 0 to 1 as probabilities do. "
            f"Give {how_to_say.format('probabilities')}."
        )
    return table


def as_logits(table: Array, kind: Outputs) -> Array:
    """Finite logits for checked predictions, each row from its own values alone.

    A class that is ruled out, by a probability of 0 or a mask, is put twice as far under the
    row's best as any other, and at a probability of at most 1e-12.
    """
    with np.errstate(divide="ignore"):
        logits = np.log(table.clip(0)) if kind == "probabilities" else table
    highest = logits.max(axis=1, keepdims=True)
    is_real = highest - logits < _RULED_OUT
    widest = np.where(is_real, highest - logits, 0).max(axis=1, keepdims=True)
    return np.where(is_real, logits, highest - np.maximum(2 * widest, _LEAST_GAP_OF_RULED_OUT))


def require_column_order(predicted: Array, labels: Array, classes: Sequence[str], fix: str) -> None:
    """Stop if the likeliest columns match the labels far better in another order.

    That order is found on half of the rows and tried on the others, so chance cannot supply it.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import
    from scipy.special import betainc

    count, is_trial = len(classes), np.random.default_rng(0).random(len(labels)) < 0.5
    hits = np.eye(count) / 2  # a tie keeps the given order
    np.add.at(hits, (labels[~is_trial], predicted[~is_trial]), 1)
    column_of = linear_sum_assignment(hits, maximize=True)[1]
    moved = is_trial & (column_of[labels] != labels)
    truth, likeliest = labels[moved], predicted[moved]
    gained, lost = likeliest == column_of[truth], likeliest == truth
    if not gained.any() or betainc(gained.sum(), lost.sum() + 1, 0.5) > 1e-3:
        return
    # By class, since always naming one class also fits better or worse in another order.
    recalls = pd.Series(gained).groupby(truth).mean()
    if len(recalls) > 1 and recalls.mean() > 0.6 and gained.sum() > 2 * lost.sum():
        label = int(np.bincount(truth, gained).argmax())
        column = int(column_of[label])
        raise InputError(
            f"The columns are not in the order of the classes: another order is right for "
            f"{(predicted == column_of[labels]).mean():.0%} of the rows, and this one for "
            f'{(predicted == labels).mean():.0%}. Column {column} fits "{classes[label]}", '
            f'and is taken for "{classes[column]}". {fix}'
        )


# Labels and groups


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
    column = np.asarray(on_host(values), object)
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
