"""Every score of one model on one set, from its logits."""

import numpy as np

from frozencal.metrics.calibration_error import (
    bin_edges,
    bin_of,
    debiased_ece,
    ece,
    equal_mass_ece,
    noise_floor,
)
from frozencal.records.arrays import Array
from frozencal.records.results import Outcomes
from frozencal.storage.files import Record

VALIDATION_SCORES = ("ece", "nll", "brier", "accuracy", "balanced_accuracy")
SCORES = (
    "accuracy", "balanced_accuracy", "auroc", "ece", "ece_floor", "ece_floor_high",
    "ece_equal_mass", "ece_classwise", "ece_debiased", "nll", "brier", "aurc", "examples",
)  # fmt: skip


class Answers:
    """A model's probabilities on one set, in float64, and what follows for each example."""

    def __init__(self, logits: Array, labels: Array) -> None:
        rows = np.arange(len(labels))
        self.labels = labels
        self.predicted = logits.argmax(axis=1).astype(np.int32)
        self.correct = self.predicted == labels
        # Column-major and in place: the per-class scores read columns, and ImageNet is 400 MB.
        probs = np.array(logits, np.float64, order="F")
        probs -= probs.max(axis=1, keepdims=True)
        true_gap = probs[rows, labels]
        total = np.exp(probs, out=probs).sum(axis=1)
        probs /= total[:, None]
        self.probs = probs
        self.confidence = 1 / total
        self.losses = {
            "nll": np.log(total) - true_gap,
            "brier": np.einsum("ij,ij->i", probs, probs) - 2 * probs[rows, labels] + 1,
        }

    def outcomes(self, groups: Array, loss: str | None = None) -> Outcomes:
        confidence = self.confidence.astype(np.float32)
        return Outcomes(
            self.labels, groups, self.predicted, confidence, self.losses.get(loss or "")
        )

    def validation_scores(self, bins: int) -> Record:
        return {
            "ece": ece(self.confidence, self.correct, bins),
            **{name: float(losses.mean()) for name, losses in self.losses.items()},
            "accuracy": float(self.correct.mean()),
            "balanced_accuracy": balanced_accuracy(self.labels, self.correct),
        }

    def scores(self, groups: Array, bins: int) -> Record:
        floor, floor_high = noise_floor(self.confidence, self.correct, groups, bins)
        auroc, classwise = _one_against_rest(self.probs, self.labels, bins)
        return self.validation_scores(bins) | {
            "auroc": auroc,
            "ece_floor": floor,
            "ece_floor_high": floor_high,
            "ece_equal_mass": equal_mass_ece(self.confidence, self.correct, bins),
            "ece_classwise": classwise,
            "ece_debiased": debiased_ece(self.confidence, self.correct, bins),
            "aurc": aurc(self.confidence, self.correct),
            "examples": len(self.labels),
        }


def balanced_accuracy(labels: Array, correct: Array) -> float:
    """Mean recall over the classes that have examples."""
    counts = np.bincount(labels)
    return float((np.bincount(labels, correct)[counts > 0] / counts[counts > 0]).mean())


def risk_coverage(confidence: Array, correct: Array) -> tuple[Array, Array, Array]:
    """For each distinct confidence, highest first: it, the examples at or above it, their error."""
    negated, level_of = np.unique(-confidence, return_inverse=True)
    answered = np.bincount(level_of).cumsum()
    return -negated, answered, np.bincount(level_of, ~correct).cumsum() / answered


def aurc(confidence: Array, correct: Array) -> float:
    """Area under the risk-coverage curve. Examples of equal confidence enter together."""
    _, answered, error = risk_coverage(confidence, correct)
    return float(np.diff(answered, prepend=0) @ error / len(confidence))


def _one_against_rest(probs: Array, labels: Array, bins: int) -> tuple[float | None, float]:
    """Macro AUROC (None with one class present) and classwise ECE. One sort a class serves both."""
    rows, classes = probs.shape
    upper_edges = bin_edges(bins)[1:]
    by_class = np.split(np.argsort(labels), np.bincount(labels, minlength=classes).cumsum()[:-1])
    areas, gaps = [], 0.0
    for column, members in zip(probs.T, by_class, strict=True):
        ordered, own = np.sort(column), column[members]
        if 0 < len(own) < rows:
            midranks = (ordered.searchsorted(own, "left") + ordered.searchsorted(own, "right")) / 2
            areas.append((midranks.sum() - len(own) ** 2 / 2) / (len(own) * (rows - len(own))))
        ends = ordered.searchsorted(upper_edges, "right")
        mass = np.diff(np.where(ends > 0, ordered.cumsum()[ends - 1], 0), prepend=0)
        gaps += np.abs(mass - np.bincount(bin_of(own, bins), minlength=bins)).sum()
    return float(np.mean(areas)) if areas else None, float(gaps / (rows * classes))
