"""A study's candidates, scores and outcomes: enough to rebuild every table without logits."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from frozencal.arrays import Array, read_arrays, write_arrays
from frozencal.files import PathLike, from_plain, to_plain
from frozencal.findings import Finding, pack_findings, unpack_findings
from frozencal.heads import Run
from frozencal.metrics import far_less_accurate

# A study's scores and per-example outcomes: enough to rebuild every table without logits.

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
class Results:
    candidates: Mapping[str, Candidate]  # by label
    evaluations: Sequence[Evaluation]
    classes: Sequence[Sequence[str]]  # of each block
    select_on: str  # the validation score that the papers' choices minimise: ece, nll or brier
    warnings: Sequence[Finding]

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


# The results file of a study.

_STORED_TYPES = {"predicted": np.int32, "confidence": np.float32, "loss": np.float32}


def write_results(path: PathLike, results: Results) -> None:
    arrays = {}
    entries = []
    for index, evaluation in enumerate(results.evaluations):
        entry = vars(evaluation) | {"run": to_plain(evaluation.run)}
        outcomes = entry.pop("outcomes")
        entries.append(entry)
        arrays[f"labels/{evaluation.block}"] = outcomes.labels
        arrays[f"groups/{evaluation.block}"] = outcomes.groups
        for name, dtype in _STORED_TYPES.items():
            if (values := getattr(outcomes, name)) is not None:
                arrays[f"{name}/{index}"] = np.asarray(values, dtype)
    metadata = vars(results) | {
        "candidates": {label: vars(each) for label, each in results.candidates.items()},
        "evaluations": entries,
        "warnings": pack_findings(results.warnings),
    }
    write_arrays(path, "results", arrays, metadata)


def read_results(path: PathLike) -> Results:
    arrays, metadata = read_arrays(path, "results")
    evaluations = [
        Evaluation(
            run=from_plain(Run, entry.pop("run"), path),
            outcomes=Outcomes(
                arrays[f"labels/{entry['block']}"],
                arrays[f"groups/{entry['block']}"],
                arrays[f"predicted/{index}"],
                arrays[f"confidence/{index}"],
                arrays.get(f"loss/{index}"),
            ),
            **entry,
        )
        for index, entry in enumerate(metadata["evaluations"])
    ]
    return Results(
        from_plain(dict[str, Candidate], metadata["candidates"], path),
        evaluations,
        metadata["classes"],
        metadata["select_on"],
        unpack_findings(metadata["warnings"]),
    )


# Naming candidates, and choosing among them on validation.


def label_of(run: Run, calibrator: str = "") -> str:
    """The label of the candidate to which a run belongs."""
    words = [_method_name(run, calibrator)]
    if run.shots is None:  # a probe has one configuration per method and variant
        words += [run.variant] if run.variant else []
    else:
        words += [f"{name}={value:g}" for name, value in sorted(run.params.items())]
        words += [f"{run.shots}-shot"] if run.shots else []
    return " ".join(words)


def make_candidate(calibrator: str, size: int, validation: Sequence[Evaluation]) -> Candidate:
    """`validation` has an evaluation for each seed."""
    run = validation[-1].run
    means = {f"val_{name}": mean_score(validation, name) for name in VALIDATION_SCORES}
    return Candidate(
        candidate=label_of(run, calibrator),
        method=_method_name(run, calibrator),
        objective=run.method,
        calibrator=calibrator,
        variant=run.variant,
        shots=run.shots,
        lambda1=run.params.get("lambda1"),
        lambda2=run.params.get("lambda2"),
        params=json.dumps(dict(run.params), sort_keys=True),
        selected=False,
        calibrator_size=size,
        **means,
    )


def best_on_validation(candidates: Iterable[Candidate], select_on: str) -> Candidate:
    field = list(candidates)
    if select_on == "ece":
        best = max(each.val_accuracy for each in field)
        field = [each for each in field if not far_less_accurate(each.val_accuracy, best)]
    return min(field, key=lambda candidate: candidate.validation[select_on])


def mark_selected(candidates: Sequence[Candidate], select_on: str) -> list[Candidate]:
    """Flag each objective's best parameters on validation. Its calibrated forms follow it."""

    def is_selected(candidate: Candidate) -> bool:
        kind = (candidate.objective, candidate.variant, candidate.shots, "")
        rivals = (c for c in candidates if (c.objective, c.variant, c.shots, c.calibrator) == kind)
        return candidate.params == best_on_validation(rivals, select_on).params

    return [replace(each, selected=is_selected(each)) for each in candidates]


def mean_score(evaluations: Sequence[Evaluation], name: str) -> float:
    values = [value for each in evaluations if (value := each.scores[name]) is not None]
    return float(sum(values) / len(values))


def _method_name(run: Run, calibrator: str) -> str:
    return f"{run.method}_{calibrator}" if calibrator else run.method
