"""A study's scores and per-example outcomes: enough to rebuild every table without logits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from frozencal.storage.arrays import Array, read_arrays, write_arrays
from frozencal.storage.files import PathLike, Record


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


_STORED_TYPES = {"predicted": np.int32, "confidence": np.float32, "loss": np.float32}


def write_results(path: PathLike, results: Results) -> None:
    arrays = {}
    entries = []
    for index, evaluation in enumerate(results.evaluations):
        entry = dict(vars(evaluation))
        outcomes = entry.pop("outcomes")
        entries.append(entry)
        arrays[f"labels/{evaluation.block}"] = outcomes.labels
        arrays[f"groups/{evaluation.block}"] = outcomes.groups
        for name, dtype in _STORED_TYPES.items():
            if (values := getattr(outcomes, name)) is not None:
                arrays[f"{name}/{index}"] = np.asarray(values, dtype)
    write_arrays(path, "results", arrays, vars(results) | {"evaluations": entries})


def read_results(path: PathLike) -> Results:
    arrays, metadata = read_arrays(path, "results")
    evaluations = [
        Evaluation(
            outcomes=Outcomes(
                arrays[f"labels/{entry['block']}"],
                arrays[f"groups/{entry['block']}"],
                arrays[f"predicted/{index}"],
                arrays[f"confidence/{index}"],
                arrays.get(f"loss/{index}"),
            ),
            **entry,
        )
        for index, entry in enumerate(metadata.pop("evaluations"))
    ]
    return Results(evaluations=evaluations, **metadata)
