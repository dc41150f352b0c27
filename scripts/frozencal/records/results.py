"""A study's scores and per-example outcomes: enough to rebuild every table without logits."""

from collections.abc import Sequence
from dataclasses import dataclass

from frozencal.records.arrays import Array
from frozencal.storage.files import Record


@dataclass(frozen=True)
class Outcomes:
    """What one model answered on one set."""

    labels: Array  # [rows]
    groups: Array  # [rows]
    predicted: Array  # [rows]
    confidence: Array  # [rows], the probability of the predicted class
    loss: Array | None = None  # [rows] NLL or Brier score; kept for validation only

    @property
    def correct(self) -> Array:
        correct: Array = self.predicted == self.labels
        return correct


@dataclass(frozen=True)
class Evaluation:
    """One seed of one candidate on one set."""

    candidate: str
    run: Record
    eval_set: str
    subset: str
    block: int  # evaluations of one block share their examples and classes
    scores: Record
    outcomes: Outcomes


@dataclass(frozen=True)
class Results:
    candidates: dict[str, Record]  # by label: what it is, and its mean validation scores
    exports: dict[str, Record]  # by label: the run and calibrator to export, if one is fit for use
    evaluations: Sequence[Evaluation]
    classes: Sequence[Sequence[str]]  # of each block
    select_on: str  # the validation score that choices minimise: ece, nll or brier
    warnings: Sequence[str]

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
