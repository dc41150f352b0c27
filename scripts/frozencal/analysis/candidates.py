"""Naming candidates, and choosing among them on validation."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace

from frozencal.metrics.criterion import far_less_accurate
from frozencal.records.heads import Run
from frozencal.records.results import VALIDATION_SCORES, Candidate, Evaluation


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
