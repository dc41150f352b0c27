"""The built-in metrics, in the order of their columns."""

import numpy as np

from frozencal.metrics import calibration_error
from frozencal.metrics.answers import Answers
from frozencal.metrics.calibration_error import bin_edges, bin_of
from frozencal.metrics.recall import mean_recall
from frozencal.metrics.registry import metric
from frozencal.metrics.risk import risk_coverage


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
    return calibration_error.ece(answers.confidence, answers.correct, answers.bins)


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
    return calibration_error.equal_mass_ece(answers.confidence, answers.correct, answers.bins)


@metric(title="Classwise ECE")
def ece_classwise(answers: Answers) -> float:
    """ECE of each class's probability, averaged over the classes."""
    return answers.once(_one_against_rest)[1]


@metric(title="Debiased ECE")
def ece_debiased(answers: Answers) -> float:
    """ECE less the part that sampling noise is expected to add."""
    return calibration_error.debiased_ece(answers.confidence, answers.correct, answers.bins)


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
    return calibration_error.noise_floor(
        answers.confidence, answers.correct, answers.groups, answers.bins
    )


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
