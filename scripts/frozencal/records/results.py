"""A study's scores and per-example outcomes: enough to rebuild every table without logits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from frozencal.findings import Finding
from frozencal.records.arrays import Array
from frozencal.records.heads import Run

Scores = Mapping[str, float | int | None]  # by metric; None where one is undefined

VALIDATION_SCORES = ("ece", "nll", "brier", "accuracy", "balanced_accuracy")


@dataclass(frozen=True)
class Outcomes:
    """What one model answered on one set."""

    labels: Array  # [rows]
    groups: Array  # [rows]
    predicted: Array  # [rows]
    confidence: Array  # [rows], the probability of the predicted class
    loss: Array | None = None  # [rows] NLL; kept for validation only

    @property
    def correct(self) -> Array:
        correct: Array = self.predicted == self.labels
        return correct


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A trained configuration with a calibrator. Its seeds are its runs."""

    candidate: str  # its label, such as "ce_ts 1L"
    method: str  # the objective, then the calibrator if there is one
    objective: str  # how its heads were trained
    calibrator: str
    variant: str
    shots: int | None
    lambda1: float | None
    lambda2: float | None
    params: str  # as JSON
    # Means over seeds, on rows that the calibrator did not see.
    val_ece: float
    val_nll: float
    val_brier: float
    val_accuracy: float
    val_balanced_accuracy: float
    selected: bool = False  # its parameters are its objective's best on validation
    calibrator_size: int = 0  # how many numbers the calibrator fitted

    @property
    def validation(self) -> dict[str, float]:
        return {name: getattr(self, f"val_{name}") for name in VALIDATION_SCORES}


@dataclass(frozen=True)
class Evaluation:
    """One seed of one candidate on one set."""

    candidate: str
    run: Run
    eval_set: str
    subset: str
    block: int  # evaluations of one block share their examples and classes
    scores: Scores
    outcomes: Outcomes


@dataclass(frozen=True)
class Export:
    """The run and calibrator that the first release would export for a candidate."""

    run: Run
    calibrator: dict[str, Any] | None


@dataclass(frozen=True)
class Results:
    candidates: Mapping[str, Candidate]  # by label
    evaluations: Sequence[Evaluation]
    classes: Sequence[Sequence[str]]  # of each block
    select_on: str  # the validation score that the papers' choices minimise: ece, nll or brier
    warnings: Sequence[Finding]
    exports: Mapping[str, Export] = field(default_factory=dict)  # only in files of that release

    def sets(self) -> list[tuple[str, str]]:
        """The (eval_set, subset) pairs other than validation."""
        pairs = dict.fromkeys((each.eval_set, each.subset) for each in self.evaluations)
        return [pair for pair in pairs if pair[0] != "val"]

    def on(self, eval_set: str, subset: str = "all") -> dict[str, list[Evaluation]]:
        """Each candidate's evaluations on one set, in order of seed."""
        found: dict[str, list[Evaluation]] = {}
        for each in self.evaluations:
            if (each.eval_set, each.subset) == (eval_set, subset):
                found.setdefault(each.candidate, []).append(each)
        return found
