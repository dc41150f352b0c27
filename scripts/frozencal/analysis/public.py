"""The functions for predictions that a user already has, with checks of all that they take."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from frozencal.analysis.appraisal import appraise
from frozencal.calibrators.temperature import best_temperature
from frozencal.decisions.given import as_numbers, class_indices, group_indices
from frozencal.decisions.given_predictions import (
    MASK,
    WIDEST_GAP,
    Kind,
    PredictionForm,
    prediction_table,
    require_logits,
    require_probabilities,
    require_table,
    warn_if_probabilities,
)
from frozencal.decisions.scorecard import Scorecard
from frozencal.errors import InputError
from frozencal.findings import warn
from frozencal.metrics import calibration_error
from frozencal.records.arrays import Array
from frozencal.records.decisions import Policy


def ece(probs: Any, labels: Any, bins: int = 15) -> float:
    """Top-label expected calibration error, as a fraction, over equal-width bins (low, high].

    `probs` [rows, classes] are probabilities, never logits. `labels` [rows] are class indices.
    Both may be arrays, tensors or lists.
    """
    _require_bins(bins)
    probs = as_numbers("probs", probs)
    require_table("probs", probs)
    labels = _indices(labels, "probs", probs)
    require_probabilities("probs", probs, "apply softmax first")
    return calibration_error.ece(probs.max(axis=1), probs.argmax(axis=1) == labels, int(bins))


def fit_temperature(logits: Any, labels: Any) -> float:
    """The T in [0.001, 100] that minimises the NLL of `softmax(logits / T)`.

    `logits` [rows, classes] are always taken as logits: pass the log of probabilities. Warns if
    they look like probabilities, if T is at a bound, or if there is no error to fit it to.
    """
    logits = as_numbers("logits", logits)
    require_table("logits", logits)
    labels = _indices(labels, "logits", logits)
    require_logits(logits)
    _require_true_classes_unmasked(logits, labels)
    warn_if_probabilities(logits, "Pass their log")
    gaps = (logits - logits.max(axis=1, keepdims=True)).clip(-WIDEST_GAP)
    temperature, warning = best_temperature(gaps, labels)
    if warning:
        warn(warning, stacklevel=2)
    return temperature


def evaluate(
    labels: Any,
    *,
    probabilities: Any = None,
    logits: Any = None,
    groups: Any = None,
    classes: Sequence[object] | None = None,
    bins: int = 15,
    target_error: float = Policy.target_error,
    assurance: float | None = Policy.assurance,
) -> Scorecard:
    """Score predictions, try the calibrators on them, and find the threshold that they support.

    Give `probabilities` or `logits` [rows, classes]. Two classes may come as one column, that of
    the second. `labels` are column positions, or names from `classes`, which default to a data
    frame's headers.
    """
    if (probabilities is None) == (logits is None):
        raise InputError("Give either probabilities= or logits=.")
    _require_bins(bins)
    policy = Policy(target_error, assurance)
    kind: Kind = "probabilities" if logits is None else "logits"
    given = probabilities if logits is None else logits
    table = prediction_table(kind, given)
    names = _class_names(classes, getattr(given, "columns", ()), table.shape[1])
    indices = class_indices(labels, names, len(table), "Name the columns in order with classes=.")
    _require_true_classes_unmasked(table, indices)
    form, units = PredictionForm.of(kind, table), group_indices(groups, len(table))
    found = appraise(form.logits(table), indices, units, names, policy, int(bins))
    return replace(found, form=form)


def _require_bins(bins: object) -> None:
    if isinstance(bins, bool) or not isinstance(bins, Integral) or bins < 1:
        raise InputError(f"bins must be a whole number of at least 1, not {bins!r}.")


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


def _require_true_classes_unmasked(logits: Array, labels: Array) -> None:
    if (logits[np.arange(len(labels)), labels] <= MASK).any():
        raise InputError(
            "A true class has a logit of -infinity or is masked, so NLL is infinite at every "
            "temperature. Clip probabilities away from 0 before taking their log."
        )
