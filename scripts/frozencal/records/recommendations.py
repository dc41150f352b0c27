"""The model to use for a dataset, and how it did on images that took no part in choosing it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from frozencal.findings import Finding
from frozencal.records.arrays import Array
from frozencal.records.decisions import Assessment, Promise
from frozencal.records.heads import Run
from frozencal.records.results import Outcomes, Scores
from frozencal.records.studies import Track


@dataclass(frozen=True)
class Baseline:
    """What the papers measure against, in the same study. Its scores are means over seeds."""

    candidate: str
    title: str
    test: Scores


@dataclass(frozen=True, kw_only=True)
class Recommendation:
    dataset: str
    track: Track
    backbone: str
    study: str
    model: str  # its folder under models/
    candidate: str
    method: str
    title: str
    reason: str
    run: Run
    heads_averaged: int = 1  # under folds, one from each
    calibrator: dict[str, Any] | None
    threshold: float | None
    target_error: float
    promise: Promise
    # Those of the exported model. `validation` and `test` also hold coverage and answered_error.
    validation: Scores
    test: Scores
    shifted: Mapping[str, Scores] = field(default_factory=dict)
    assessments: Mapping[str, Assessment]  # of "test" and of each shifted set
    baseline: Baseline | None = None


@dataclass(frozen=True)
class NoModel:
    dataset: str
    track: Track
    reason: str


@dataclass(frozen=True)
class Recommendations:
    recommendations: Sequence[Recommendation]
    without_model: Sequence[NoModel] = ()


@dataclass(frozen=True)
class HeldOutLosses:
    """A model's NLL on each validation example. Models are compared on the ids that they share."""

    ids: Sequence[str]
    groups: Array
    losses: Array


@dataclass(frozen=True)
class DecidedImages:
    """What a model made of each image of one set."""

    ids: Sequence[str]  # empty in the first release's archives
    outcomes: Outcomes
    abstain: Array  # [rows] bool
    unfamiliar: Array  # [rows] bool


@dataclass(frozen=True, kw_only=True)
class Finalist:
    """A study's best model. Of a dataset's finalists, one is recommended."""

    recommendation: Recommendation
    classes: Sequence[str]
    held_out: HeldOutLosses
    beats_chance: bool
    images: Mapping[str, DecidedImages]  # of "test" and of each shifted set
    study_warnings: Sequence[Finding] = ()
    model_warnings: Sequence[Finding] = ()  # shown only if it is recommended
