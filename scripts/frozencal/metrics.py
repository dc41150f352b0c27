"""Scores of probabilities against labels, and the decorator that declares one."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from scipy.special import erf

from frozencal.arrays import Array
from frozencal.registry import Registry, Role

# What a metric sees: one model's probabilities on one set, and what follows for each example.

T = TypeVar("T")


class Answers:
    """`probabilities` are [rows, classes] in float64. The other arrays are [rows]."""

    def __init__(
        self, logits: Array, labels: Array, groups: Array | None = None, bins: int = 15
    ) -> None:
        rows = np.arange(len(labels))
        self.labels, self.groups, self.bins = labels, rows if groups is None else groups, bins
        self.predicted = logits.argmax(axis=1).astype(np.int32)
        self.correct = self.predicted == labels
        # Column-major and in place: the per-class scores read columns, and ImageNet is 400 MB.
        shares = np.array(logits, np.float64, order="F")
        shares -= shares.max(axis=1, keepdims=True)
        true_gap = shares[rows, labels]
        total = np.exp(shares, out=shares).sum(axis=1)
        shares /= total[:, None]
        self.probabilities = shares
        self.confidence = 1 / total
        self.nll = np.log(total) - true_gap
        self.brier = np.einsum("ij,ij->i", shares, shares) - 2 * shares[rows, labels] + 1
        self._shared: dict[object, Any] = {}

    def once(self, function: Callable[["Answers"], T]) -> T:
        """`function(self)`, computed once for all the metrics that need it."""
        if function not in self._shared:
            self._shared[function] = function(self)
        result: T = self._shared[function]
        return result


Metric = Callable[[Answers], float | None]

METRICS: Registry[Metric] = Registry("metric")


def metric(function: Metric | None = None, *, title: str = "", role: Role = "other") -> Any:
    """Declare `function(answers)`, which returns a number, or None where it is undefined."""

    def register(function: Metric) -> Metric:
        METRICS.add(function.__name__, function)
        return function

    return register(function) if function else register


def score(answers: Answers) -> dict[str, float | None]:
    """Every metric."""
    return {name: function(answers) for name, function in METRICS.items()}


# Top-label calibration errors, and what sampling noise alone would make of them.

_FLOOR_DRAWS = 2000


def bin_edges(bins: int) -> Array:
    return np.arange(bins + 1) / bins


def bin_of(confidence: Array, bins: int) -> Array:
    """Equal-width bins (low, high]. Confidence 1 is in the last, and 0 in the first."""
    return np.searchsorted(bin_edges(bins)[1:-1], confidence, side="left")


def _binned_error(bin_index: Array, confidence: Array, correct: Array) -> float:
    residuals = correct - np.asarray(confidence, np.float64)
    return float(np.abs(np.bincount(bin_index, residuals)).sum() / len(residuals))


def top_label_ece(confidence: Array, correct: Array, bins: int) -> float:
    return _binned_error(bin_of(confidence, bins), confidence, correct)


def equal_mass_ece(confidence: Array, correct: Array, bins: int) -> float:
    """Edges are quantiles, so equal confidences share a bin and the rows' order is irrelevant."""
    edges = np.quantile(confidence, bin_edges(bins)[1:-1])
    return _binned_error(np.searchsorted(edges, confidence, side="left"), confidence, correct)


def debiased_ece(confidence: Array, correct: Array, bins: int) -> float:
    """ECE less its bootstrap bias: the rise expected if each bin's hits were drawn again."""
    bin_index = bin_of(confidence, bins)
    counts, hits = np.bincount(bin_index), np.bincount(bin_index, correct)
    gaps = np.abs(hits - np.bincount(bin_index, confidence))
    spread = np.sqrt(2 * hits * (counts - hits) / counts.clip(1)).clip(1e-12)
    # The mean of a folded normal.
    redrawn = spread / np.sqrt(np.pi) * np.exp(-((gaps / spread) ** 2)) + gaps * erf(gaps / spread)
    return max(0.0, float((2 * gaps - redrawn).sum() / len(confidence)))


def noise_floor(confidence: Array, correct: Array, groups: Array, bins: int) -> tuple[float, float]:
    """Mean and 97.5th percentile of the ECE of a calibrated model with these confidences.

    A bin's errors are drawn from the binomial that has their mean and variance, which costs one
    draw a bin instead of one an example.
    """
    bin_index = bin_of(confidence, bins)
    doubt = 1 - np.asarray(confidence, np.float64)
    expected, squares = np.bincount(bin_index, doubt), np.bincount(bin_index, doubt**2)
    trials = np.maximum(np.rint(expected**2 / squares.clip(1e-300)), np.ceil(expected)).clip(1)
    errors = np.random.default_rng(0).binomial(
        trials.astype(np.int64)[:, None], (expected / trials)[:, None], (len(trials), _FLOOR_DRAWS)
    )
    draws = np.abs(errors - expected[:, None]).sum(axis=0) / len(confidence)
    draws *= np.sqrt(_design_effect(bin_index, correct - confidence, groups))
    return float(draws.mean()), float(np.quantile(draws, 0.975))


def _design_effect(bin_index: Array, residuals: Array, groups: Array) -> float:
    """By how much errors shared within groups multiply the variance of the bins' gaps."""
    clusters, cluster_of = np.unique(
        groups * (bin_index.max() + 1) + bin_index, return_inverse=True
    )
    if len(clusters) == len(groups):
        return 1.0
    bin_means = np.bincount(bin_index, residuals) / np.bincount(bin_index).clip(1)
    centred = residuals - bin_means[bin_index]
    independent = max(float(centred @ centred), 1e-300)
    return max(1.0, float((np.bincount(cluster_of, centred) ** 2).sum()) / independent)


def mean_recall(labels: Array, correct: Array) -> float:
    """Over the classes that have examples."""
    counts = np.bincount(labels)
    return float((np.bincount(labels, correct)[counts > 0] / counts[counts > 0]).mean())


def risk_coverage(confidence: Array, correct: Array) -> tuple[Array, Array, Array]:
    """For each distinct confidence, highest first: it, the examples at or above it, their error."""
    negated, level_of = np.unique(-confidence, return_inverse=True)
    answered = np.bincount(level_of).cumsum()
    return -negated, answered, np.bincount(level_of, ~correct).cumsum() / answered


_FEWEST_EXAMPLES_FOR_ECE = 500
_FAR_LESS_ACCURATE = 0.03


def automatic_criterion(validation_examples: int) -> str:
    """What `select_on: auto` means. On few examples ECE is mostly noise."""
    return "ece" if validation_examples >= _FEWEST_EXAMPLES_FOR_ECE else "nll"


def far_less_accurate(accuracy: Any, best: Any) -> Any:
    """ECE can be low for a model that is often wrong, so selection by it passes over these."""
    return accuracy < best - _FAR_LESS_ACCURATE


# The built-in metrics, in the order of their columns.


@metric(title="Accuracy")
def accuracy(answers: Answers) -> float:
    """The share of right answers."""
    return float(answers.correct.mean())


@metric(title="Balanced accuracy")
def balanced_accuracy(answers: Answers) -> float:
    """The share of right answers in each class, averaged over the classes."""
    return mean_recall(answers.labels, answers.correct)


@metric(title="AUROC")
def auroc(answers: Answers) -> float | None:
    """How well each class's probability ranks its own images above the others."""
    return answers.once(_one_against_rest)[0]


@metric(title="ECE")
def ece(answers: Answers) -> float:
    """The mean gap between confidence and accuracy, over equal-width bins of confidence."""
    return top_label_ece(answers.confidence, answers.correct, answers.bins)


@metric(title="Noise floor")
def ece_floor(answers: Answers) -> float:
    """The ECE that a perfectly calibrated model would show on a set of this size."""
    return answers.once(_noise_floor)[0]


@metric(title="Noise floor, upper end")
def ece_floor_high(answers: Answers) -> float:
    """The ECE that a perfectly calibrated model would exceed one time in forty."""
    return answers.once(_noise_floor)[1]


@metric(title="Equal-mass ECE")
def ece_equal_mass(answers: Answers) -> float:
    """ECE over bins that hold equally many images."""
    return equal_mass_ece(answers.confidence, answers.correct, answers.bins)


@metric(title="Classwise ECE")
def ece_classwise(answers: Answers) -> float:
    """ECE of each class's probability, averaged over the classes."""
    return answers.once(_one_against_rest)[1]


@metric(title="Debiased ECE")
def ece_debiased(answers: Answers) -> float:
    """ECE less the part that sampling noise is expected to add."""
    return debiased_ece(answers.confidence, answers.correct, answers.bins)


@metric(title="NLL")
def nll(answers: Answers) -> float:
    """Minus the log of the true class's probability, on average."""
    return float(answers.nll.mean())


@metric(title="Brier score")
def brier(answers: Answers) -> float:
    """The squared distance between the probabilities and the truth, on average."""
    return float(answers.brier.mean())


@metric(title="AURC")
def aurc(answers: Answers) -> float:
    """The area under the curve of error against share answered."""
    _, answered, error = risk_coverage(answers.confidence, answers.correct)
    return float(np.diff(answered, prepend=0) @ error / len(answers.labels))


@metric(title="Images")
def examples(answers: Answers) -> int:
    """How many images were scored."""
    return len(answers.labels)


def _noise_floor(answers: Answers) -> tuple[float, float]:
    return noise_floor(answers.confidence, answers.correct, answers.groups, answers.bins)


def _one_against_rest(answers: Answers) -> tuple[float | None, float]:
    """Macro AUROC (None with one class present) and classwise ECE. One sort a class serves both."""
    labels, bins = answers.labels, answers.bins
    rows, classes = answers.probabilities.shape
    upper_edges = bin_edges(bins)[1:]
    by_class = np.split(np.argsort(labels), np.bincount(labels, minlength=classes).cumsum()[:-1])
    areas, gaps = [], 0.0
    for column, members in zip(answers.probabilities.T, by_class, strict=True):
        ordered, own = np.sort(column), column[members]
        if 0 < len(own) < rows:
            midranks = (ordered.searchsorted(own, "left") + ordered.searchsorted(own, "right")) / 2
            areas.append((midranks.sum() - len(own) ** 2 / 2) / (len(own) * (rows - len(own))))
        ends = ordered.searchsorted(upper_edges, "right")
        mass = np.diff(np.where(ends > 0, ordered.cumsum()[ends - 1], 0), prepend=0)
        gaps += np.abs(mass - np.bincount(bin_of(own, bins), minlength=bins)).sum()
    return float(np.mean(areas)) if areas else None, float(gaps / (rows * classes))
