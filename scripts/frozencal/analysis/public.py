"""`frozencal.ece` and `frozencal.fit_temperature`, with the checks that a public function needs."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np

from frozencal.calibrators.temperature import best_temperature
from frozencal.errors import InputError
from frozencal.metrics import calibration_error
from frozencal.records.arrays import Array

_SUM_TOLERANCE = 1e-2  # bfloat16 rounding moves a row's sum by up to 4e-3
_MASKED_GAP = 1e6  # stands in for a logit of -inf: probability 0 at every allowed temperature


def ece(probs: Any, labels: Any, bins: int = 15) -> float:
    """Top-label expected calibration error, as a fraction, over equal-width bins (low, high].

    `probs` [rows, classes] are probabilities, never logits. `labels` [rows] are class indices.
    Both may be arrays, tensors or lists.
    """
    if isinstance(bins, bool) or not isinstance(bins, Integral) or bins < 1:
        raise InputError(f"bins must be a whole number of at least 1, not {bins!r}.")
    probs, labels = _checked("probs", probs, labels)
    if not np.isfinite(probs).all():
        raise InputError("probs holds NaN or infinity. Remove those rows.")
    sums_to_one = np.abs(probs.sum(axis=1) - 1) <= _SUM_TOLERANCE
    valid = sums_to_one & (probs.min(axis=1) >= 0)
    if not valid.all():
        raise InputError(
            f"probs must be probabilities, but row {valid.argmin()} has a negative value or does "
            "not sum to 1. If these are logits, apply softmax first."
        )
    return calibration_error.ece(probs.max(axis=1), probs.argmax(axis=1) == labels, int(bins))


def fit_temperature(logits: Any, labels: Any) -> float:
    """The T in [0.001, 100] that minimises the NLL of `softmax(logits / T)`.

    `logits` [rows, classes] are always taken as logits: pass the log of probabilities. Warns if
    T is at a bound, or if there is no error to fit it to.
    """
    logits, labels = _checked("logits", logits, labels)
    if not (logits < np.inf).all():
        raise InputError("logits holds NaN or +infinity. Remove those rows.")
    if np.isneginf(logits[np.arange(len(labels)), labels]).any():
        raise InputError(
            "A true class has a logit of -infinity, so NLL is infinite at every temperature. "
            "Clip probabilities away from 0 before taking their log."
        )
    logits = np.where(np.isneginf(logits), logits.max(axis=1, keepdims=True) - _MASKED_GAP, logits)
    temperature, warning = best_temperature(logits, labels)
    if warning:
        warnings.warn(warning, stacklevel=2)
    return temperature


def _numbers(name: str, values: Any) -> Array:
    if hasattr(values, "detach"):  # a tensor, perhaps on a GPU or of a type that NumPy lacks
        values = values.detach().cpu().double().numpy()
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"The rows of {name} differ in length.") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, not values of type {array.dtype}.")
    return array.astype(np.float64)


def _checked(name: str, scores: Any, labels: Any) -> tuple[Array, Array]:
    scores, labels = _numbers(name, scores), _numbers("labels", labels)
    if scores.ndim != 2 or scores.shape[0] < 1 or scores.shape[1] < 2:
        raise InputError(
            f"{name} must have shape [rows, classes], with at least 1 row and a column for each "
            f"of at least 2 classes, not {list(scores.shape)}."
        )
    rows, classes = scores.shape
    if labels.shape != (rows,):
        raise InputError(
            f"labels must have shape [{rows}], a class index for each row of {name}, "
            f"not {list(labels.shape)}."
        )
    valid = np.isin(labels, np.arange(classes))
    if not valid.all():
        raise InputError(
            f"labels must be whole numbers from 0 to {classes - 1}, "
            f"but row {valid.argmin()} has {labels[valid.argmin()]:g}."
        )
    return scores, labels.astype(np.int64)
