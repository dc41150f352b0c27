"""A model's outputs that the user already has: checked, and turned into logits."""

from collections.abc import Iterable

import numpy as np

from frozencal.arrays import Array
from frozencal.data.feature_source import Outputs
from frozencal.data.problems import Problems
from frozencal.findings import Finding

_FOR_ZERO = 1e-12  # or the row's least other probability if that is lower, so logits are finite
_MASKED = 1e4  # a logit further below its row's best, such as -inf, is raised to that distance
_ROUNDING = 0.05  # by which the sum of a row of rounded probabilities may miss 1


def to_logits(values: Array, outputs: Outputs) -> Array:
    """A column for each class. A single column is about the second of two classes."""
    values = values.astype(np.float64)
    if outputs == "probabilities":
        values = np.hstack([1 - values, values]) if values.shape[1] == 1 else values
        least = values.min(axis=1, keepdims=True, where=values > 0, initial=_FOR_ZERO)
        return np.log(np.maximum(values, least))
    if values.shape[1] == 1:
        return np.hstack([np.zeros_like(values), values.clip(-_MASKED, _MASKED)])
    return np.maximum(values, values.max(axis=1, keepdims=True) - _MASKED)


def check_outputs(name: str, pieces: Iterable[Array], outputs: Outputs, problems: Problems) -> None:
    """Values that contradict what they are called are reported, never reinterpreted."""
    fits, is_whole = [], True
    for piece in pieces:
        values = piece.astype(np.float64)
        fit = ((values >= 0) & (values <= 1 + 1e-6)).all(axis=1)
        if values.shape[1] > 1:
            fit &= abs(values.sum(axis=1) - 1) <= _ROUNDING
        fits.append(fit | np.isnan(values).any(axis=1))  # the data check reports those
        is_whole &= values.shape[1] == 1 and bool((values == values.round()).all())
    misfits = np.flatnonzero(~np.concatenate(fits))
    if is_whole:
        fix = "Save a logit or a probability for each class."
        problems.error("Predicted labels in place of scores", name, fix)
    elif outputs == "probabilities":
        for row in misfits.tolist():
            fix = "Each row must lie in 0 to 1 and sum to 1. For logits, set `outputs: logits`."
            problems.error("Rows that are not probabilities", f"{name}[{row}]", fix)
    elif not len(misfits):
        problems.warn(Finding("file_logits_like_probabilities"), name)
