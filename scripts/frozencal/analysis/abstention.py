"""The recommended model in use: when it abstains, and what it then gets wrong."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from frozencal.analysis.metrics import risk_coverage
from frozencal.records.arrays import Array
from frozencal.records.results import Outcomes
from frozencal.storage.files import Record


def abstention_threshold(validation: Outcomes, target_error: float) -> float | None:
    """The lowest confidence from which the error is at most the target; None if there is none."""
    levels, answered, error = risk_coverage(validation.confidence, validation.correct)
    if error[-1] <= target_error:
        return float(levels[-1])  # validation says nothing of lower confidences
    # A handful of right answers is no evidence: there must be room for one error.
    meets = (error <= target_error) & (answered * target_error >= 1)
    if not meets.any():
        return None
    last = np.flatnonzero(meets)[-1]
    return (float(levels[last]) + float(levels[last + 1])) / 2


def _answered(outcomes: Outcomes, threshold: float | None) -> Array:
    """Where no threshold meets the target, the model abstains on everything."""
    return outcomes.confidence.astype(np.float64) >= (np.inf if threshold is None else threshold)


def _error(correct: Array) -> float | None:
    return float(1 - correct.mean()) if len(correct) else None


def after_abstention(outcomes: Outcomes, threshold: float | None) -> Record:
    answered = _answered(outcomes, threshold)
    return {
        "coverage": float(answered.mean()),
        "answered_error": _error(outcomes.correct[answered]),
    }


def abstention_rows(
    outcomes: Outcomes, threshold: float | None, classes: Sequence[str]
) -> Iterator[Record]:
    answered, correct = _answered(outcomes, threshold), outcomes.correct
    for label in np.unique(outcomes.labels):
        members = outcomes.labels == label
        yield {
            "class": classes[label],
            "examples": int(members.sum()),
            "answered": int((members & answered).sum()),
            "error": _error(correct[members & answered]),
        }


def confusion_rows(
    outcomes: Outcomes, threshold: float | None, classes: Sequence[str]
) -> Iterator[Record]:
    """The cells of the confusion matrix that are not 0."""
    pairs = np.stack([outcomes.labels, outcomes.predicted], axis=1)
    answered = Counter(map(tuple, pairs[_answered(outcomes, threshold)].tolist()))
    for (true, predicted), count in sorted(Counter(map(tuple, pairs.tolist())).items()):
        yield {
            "true": classes[true],
            "predicted": classes[predicted],
            "count": count,
            "answered": answered[true, predicted],
        }
