"""The rows that a recommended model gives to each table."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from frozencal.analysis.columns import Row
from frozencal.metrics.risk import risk_coverage
from frozencal.records.recommendations import Finalist

_CURVE_POINTS = 200


def decision_rows(model: Finalist) -> Iterator[Row]:
    chosen = model.recommendation
    scores = {"test": chosen.test, **chosen.shifted}
    for name, assessment in chosen.assessments.items():
        promised = {"threshold": chosen.threshold, "target_error": chosen.target_error}
        yield {"eval_set": name, **scores[name], **vars(assessment), **promised}


def image_rows(model: Finalist) -> Iterator[Row]:
    test = model.images["test"]
    for row, name in enumerate(test.ids):
        yield {
            "id": name,
            "label": model.classes[test.outcomes.labels[row]],
            "predicted": model.classes[test.outcomes.predicted[row]],
            "confidence": float(test.outcomes.confidence[row]),
            "abstain": bool(test.abstain[row]),
            "unfamiliar": bool(test.unfamiliar[row]),
        }


def coverage_rows(model: Finalist) -> Iterator[Row]:
    """What other thresholds would give. An unfamiliar image stays unanswered at all of them."""
    for name, images in model.images.items():
        familiar, outcomes = ~images.unfamiliar, images.outcomes
        if not familiar.any():
            continue
        levels, answered, error = risk_coverage(
            outcomes.confidence[familiar], outcomes.correct[familiar]
        )
        for point in np.unique(np.linspace(0, len(levels) - 1, _CURVE_POINTS).round().astype(int)):
            yield {
                "eval_set": name,
                "threshold": float(levels[point]),
                "share_answered": answered[point] / len(familiar),
                "error": error[point],
            }


def abstention_rows(model: Finalist) -> Iterator[Row]:
    test = model.images["test"]
    for label in np.unique(test.outcomes.labels):
        members = test.outcomes.labels == label
        right = test.outcomes.correct[members & ~test.abstain]
        yield {
            "class": model.classes[label],
            "examples": int(members.sum()),
            "answered": len(right),
            "error": float(1 - right.mean()) if len(right) else None,
        }


def confusion_rows(model: Finalist) -> Iterator[Row]:
    """The entries of the confusion matrix that are not 0."""
    test = model.images["test"]
    pairs = np.stack([test.outcomes.labels, test.outcomes.predicted], axis=1)
    answered = Counter(map(tuple, pairs[~test.abstain].tolist()))
    for (true, predicted), count in sorted(Counter(map(tuple, pairs.tolist())).items()):
        yield {
            "true": model.classes[true],
            "predicted": model.classes[predicted],
            "count": count,
            "answered": answered[true, predicted],
        }
