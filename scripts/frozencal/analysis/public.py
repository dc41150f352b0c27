"""The functions for predictions that a user already has, with checks of all that they take."""

import warnings
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from frozencal.analysis.appraisal import appraise
from frozencal.calibrators.temperature import best_temperature
from frozencal.decisions.given import as_numbers, class_indices, group_indices
from frozencal.decisions.scorecard import Scorecard
from frozencal.errors import InputError
from frozencal.metrics import calibration_error
from frozencal.records.arrays import Array
from frozencal.records.decisions import Policy

_SUM_TOLERANCE = 1e-2  # bfloat16 rounding moves a row's sum by up to 4e-3
_MASK = -1e15  # a logit this low rules its class out, as -infinity does
_WIDEST_GAP = 1e6  # gives probability 0 at every allowed temperature
_LEAST_PROBABILITY = float(np.finfo(np.float32).tiny)


def ece(probs: Any, labels: Any, bins: int = 15) -> float:
    """Top-label expected calibration error, as a fraction, over equal-width bins (low, high].

    `probs` [rows, classes] are probabilities, never logits. `labels` [rows] are class indices.
    Both may be arrays, tensors or lists.
    """
    _require_bins(bins)
    probs = _table("probs", as_numbers("probs", probs))
    labels = _indices(labels, "probs", probs)
    _require_probabilities("probs", probs, "apply softmax first")
    return calibration_error.ece(probs.max(axis=1), probs.argmax(axis=1) == labels, int(bins))


def fit_temperature(logits: Any, labels: Any) -> float:
    """The T in [0.001, 100] that minimises the NLL of `softmax(logits / T)`.

    `logits` [rows, classes] are always taken as logits: pass the log of probabilities. Warns if
    they look like probabilities, if T is at a bound, or if there is no error to fit it to.
    """
    logits = _table("logits", as_numbers("logits", logits))
    labels = _indices(labels, "logits", logits)
    gaps = _gaps(logits, labels, "Pass their log").clip(-_WIDEST_GAP)
    temperature, warning = best_temperature(gaps, labels)
    if warning:
        warnings.warn(warning, stacklevel=2)
    return temperature


def evaluate(
    labels: Any,
    *,
    probabilities: Any = None,
    logits: Any = None,
    groups: Any = None,
    classes: Sequence[object] | None = None,
    bins: int = 15,
    **policy: Any,
) -> Scorecard:
    """Score predictions, try the calibrators on them, and find the threshold that they support.

    Give `probabilities` or `logits` [rows, classes]. Two classes may come as one column, that of
    the second. `labels` are column positions, or names from `classes`, which default to a data
    frame's headers. `policy` takes the fields of `Policy`, such as `target_error`.
    """
    if (probabilities is None) == (logits is None):
        raise InputError("Give either probabilities= or logits=.")
    _require_bins(bins)
    name, given = ("probabilities", probabilities) if logits is None else ("logits", logits)
    values = as_numbers(name, given)
    if values.ndim == 1 or values.shape[1:] == (1,):
        second = values.ravel()
        values = np.column_stack([1 - second if logits is None else np.zeros_like(second), second])
    values = _table(name, values)
    names = _class_names(classes, getattr(given, "columns", ()), values.shape[1])
    indices = class_indices(labels, names, len(values))
    if logits is None:
        _require_probabilities(name, values, "pass them as logits=")
        gaps = np.log(values.clip(_LEAST_PROBABILITY))
    else:
        gaps = _gaps(values, indices, "Pass them as probabilities=")
        # Calibrators need finite numbers. Twice the widest real gap is still probability 0.
        is_real = gaps > -_WIDEST_GAP
        gaps[~is_real] = min(2 * gaps[is_real].min(), np.log(_LEAST_PROBABILITY))
    units = group_indices(groups, len(values))
    return appraise(gaps, indices, units, names, Policy(**policy), int(bins))


def _require_bins(bins: object) -> None:
    if isinstance(bins, bool) or not isinstance(bins, Integral) or bins < 1:
        raise InputError(f"bins must be a whole number of at least 1, not {bins!r}.")


def _table(name: str, scores: Array) -> Array:
    if scores.ndim != 2 or scores.shape[0] < 1 or scores.shape[1] < 2:
        raise InputError(
            f"{name} must have shape [rows, classes], with at least 1 row and a column for each "
            f"of at least 2 classes, not {list(scores.shape)}."
        )
    return scores


def _indices(given: Any, name: str, scores: Array) -> Array:
    labels, (rows, classes) = as_numbers("labels", given), scores.shape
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
    return labels.astype(np.int64)


def _class_names(classes: Sequence[object] | None, headers: Any, columns: int) -> list[str]:
    if classes is None:
        classes = headers if len(headers) == columns else range(columns)
    names = [str(name) for name in classes]
    if len(names) != columns or len(set(names)) != columns:
        raise InputError(f"classes must give {columns} different names, one for each class.")
    return names


def _are_probabilities(scores: Array) -> Array:
    """For each row."""
    valid: Array = (np.abs(scores.sum(axis=1) - 1) <= _SUM_TOLERANCE) & (scores.min(axis=1) >= 0)
    return valid


def _require_probabilities(name: str, scores: Array, fix_for_logits: str) -> None:
    if not np.isfinite(scores).all():
        raise InputError(f"{name} holds NaN or infinity. Remove those rows.")
    if not (valid := _are_probabilities(scores)).all():
        raise InputError(
            f"{name} must be probabilities, but row {valid.argmin()} has a negative value or does "
            f"not sum to 1. If these are logits, {fix_for_logits}."
        )


def _gaps(logits: Array, labels: Array, fix_for_probabilities: str) -> Array:
    """How far each logit lies under its row's highest."""
    if not (logits < np.inf).all():
        raise InputError("logits holds NaN or +infinity. Remove those rows.")
    if (logits[np.arange(len(labels)), labels] <= _MASK).any():
        raise InputError(
            "A true class has a logit of -infinity or is masked, so NLL is infinite at every "
            "temperature. Clip probabilities away from 0 before taking their log."
        )
    if _are_probabilities(logits.clip(_MASK)).all():
        warnings.warn(
            "These logits look like probabilities: no value is negative, and each row sums to 1. "
            f"They were taken as logits. {fix_for_probabilities} if they are probabilities.",
            stacklevel=3,
        )
    gaps: Array = logits - logits.max(axis=1, keepdims=True)
    return gaps
