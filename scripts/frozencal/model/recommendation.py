"""The model to use for a dataset, and how it did on images that took no part in choosing it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from frozencal.analysis.predictions import SetUse, relabel
from frozencal.analysis.results import Candidate, Outcomes, Results, Scores, mean_score
from frozencal.analysis.scoring import outcomes_of
from frozencal.analysis.significance import baseline_of
from frozencal.analysis.studies import Study, Track
from frozencal.arrays import Array, pack_texts, read_arrays, unpack_texts, write_arrays
from frozencal.features import FeatureSet
from frozencal.files import PathLike, from_plain, read_json, to_plain, write_json
from frozencal.findings import Finding, pack_findings, unpack_findings
from frozencal.heads import Run
from frozencal.metrics import Answers, mean_recall, score
from frozencal.model.choosing import BuiltModel, HeldOutLosses, Winner
from frozencal.model.classifier import Classifier
from frozencal.model.promise import Promise
from frozencal.model.rules import Assessment, assess, decide
from frozencal.probing.selection import clearly_above_chance, clearly_below_class_shares

# The model to use for a dataset, and how it did on images that took no part in choosing it.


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


_FILE = "recommendations.json"


def write_recommendations(tables: PathLike, recommendations: Recommendations) -> None:
    write_json(Path(tables, _FILE), "recommendations", to_plain(recommendations))


def read_recommendations(tables: PathLike) -> Recommendations:
    path = Path(tables, _FILE)
    return from_plain(Recommendations, read_json(path, "recommendations"), path)


# The finalist file of a study: its best model's results and, in the cache, the model itself.

Packed = tuple[Mapping[str, Array], Mapping[str, Any]]  # arrays and metadata

_OUTCOMES = ("labels", "groups", "predicted", "confidence")
_WARNINGS = ("study_warnings", "model_warnings")
_MODEL = "model/"


def write_finalist(path: PathLike, finalist: Finalist | None, model: Packed | None = None) -> None:
    """`finalist` is None if no run is left in the study."""
    if finalist is None:
        write_arrays(path, "finalist", {}, {"finalist": None, "model": None})
        return
    metadata = vars(finalist) | {"recommendation": to_plain(finalist.recommendation)}
    metadata |= {name: pack_findings(metadata[name]) for name in _WARNINGS}
    held_out = metadata.pop("held_out")
    arrays = {"ids": pack_texts(held_out.ids), "groups": held_out.groups, "losses": held_out.losses}
    for index, images in enumerate(finalist.images.values()):
        columns = {name: getattr(images.outcomes, name) for name in _OUTCOMES}
        columns |= {"abstain": images.abstain, "unfamiliar": images.unfamiliar}
        columns["ids"] = pack_texts(images.ids)
        arrays |= {f"{index}/{name}": column for name, column in columns.items()}
    metadata["images"] = list(finalist.images)
    if model:
        arrays |= {_MODEL + name: array for name, array in model[0].items()}
    write_arrays(path, "finalist", arrays, {"finalist": metadata, "model": model and model[1]})


def read_finalist(path: PathLike) -> Finalist | None:
    arrays, metadata = read_arrays(path, "finalist")
    if (stored := metadata["finalist"]) is None:
        return None
    stored |= {name: unpack_findings(stored[name]) for name in _WARNINGS}
    images = {
        name: DecidedImages(
            unpack_texts(arrays[f"{index}/ids"]),
            Outcomes(*(arrays[f"{index}/{column}"] for column in _OUTCOMES)),
            arrays[f"{index}/abstain"],
            arrays[f"{index}/unfamiliar"],
        )
        for index, name in enumerate(stored.pop("images"))
    }
    return Finalist(
        recommendation=from_plain(Recommendation, stored.pop("recommendation"), path),
        held_out=HeldOutLosses(unpack_texts(arrays["ids"]), arrays["groups"], arrays["losses"]),
        images=images,
        **stored,
    )


def read_packed_model(path: PathLike) -> Packed | None:
    """None if there is no finalist. An archive leaves the model out too."""
    arrays, metadata = read_arrays(path, "finalist")
    own = {name.removeprefix(_MODEL): arrays[name] for name in arrays if name.startswith(_MODEL)}
    return (own, metadata["model"]) if own else None


# Put a study's finished model to the test, and record it as the study's finalist.

UNINFORMATIVE = Finding("uninformative")


@dataclass(frozen=True)
class SetResult:
    """A finished model on one set."""

    scores: Scores
    assessment: Assessment
    images: DecidedImages


def try_on(classifier: Classifier, features: FeatureSet, name: str, bins: int) -> SetResult:
    """All of the model's classes compete, as they will in use."""
    rows, examples = relabel(features.examples, classifier.classes, SetUse(eval_set=name))
    values = features.values[rows]
    logits = classifier.logits(values)
    decisions = decide(classifier.rules, logits, classifier.unfamiliarity(values))
    answers = Answers(logits, examples.labels, examples.groups, bins)
    return SetResult(
        score(answers),
        assess(decisions, examples.labels, examples.groups),
        DecidedImages(examples.ids, outcomes_of(answers), decisions.abstain, decisions.unfamiliar),
    )


def make_finalist(
    study: Study,
    results: Results,
    winner: Winner,
    model: BuiltModel,
    val: FeatureSet,
    set_results: Mapping[str, SetResult],
) -> Finalist:
    """`set_results` are those of "test" and of each shifted set."""
    classifier = model.classifier
    examples = val.examples.take(model.held_out_rows)
    predicted = model.held_out_logits.argmax(axis=1)
    recall = mean_recall(examples.labels, predicted == examples.labels)
    tells_classes_apart = recall >= clearly_above_chance(np.bincount(examples.labels))
    is_informative = beats_class_shares(winner, examples.labels)
    tested = {name: (each.scores, each.assessment) for name, each in set_results.items()}
    recommendation = replace(
        recommendation_for(study, results, winner.candidate, classifier.promise, tested),
        reason=winner.reason,
        run=classifier.head.run,
        heads_averaged=len(results.on("val")[winner.candidate.candidate]) if study.folds else 1,
        calibrator=classifier.calibrator.to_card() if classifier.calibrator else None,
    )
    return Finalist(
        recommendation=recommendation,
        classes=list(classifier.classes),
        held_out=winner.held_out,
        beats_chance=bool(is_informative or tells_classes_apart),
        images={name: each.images for name, each in set_results.items()},
        study_warnings=winner.warnings,
        model_warnings=[] if is_informative else [UNINFORMATIVE],
    )


def recommendation_for(
    study: Study,
    results: Results,
    candidate: Candidate,
    promise: Promise,
    tested: Mapping[str, tuple[Scores, Assessment]],
) -> Recommendation:
    """All but the reason and the calibrator, which the caller fills in."""
    test_scores, test = tested["test"]
    validation_error = promise.wrong / promise.answered if promise.answered else None
    return Recommendation(
        dataset=study.dataset,
        track=study.track,
        backbone=study.backbone,
        study=study.id,
        model=study.model_name or "",
        candidate=candidate.candidate,
        method=candidate.method,
        title=study.title_of(candidate.objective, candidate.calibrator),
        reason="",
        run=results.on("val")[candidate.candidate][0].run,
        calibrator=None,
        threshold=promise.threshold,
        target_error=promise.target_error,
        promise=promise,
        validation={
            **candidate.validation,
            "coverage": promise.answered / promise.images,
            "answered_error": validation_error,
        },
        test={**test_scores, "coverage": test.share_answered, "answered_error": test.error},
        shifted={name: scores for name, (scores, _) in tested.items() if name != "test"},
        assessments={name: assessment for name, (_, assessment) in tested.items()},
        baseline=_baseline(study, results),
    )


def beats_class_shares(winner: Winner, labels: Array) -> bool:
    """Whether its NLL is clearly below that of always answering with the classes' shares."""
    return bool(winner.held_out.losses.mean() <= clearly_below_class_shares(np.bincount(labels)))


def _baseline(study: Study, results: Results) -> Baseline | None:
    if (baseline := baseline_of(study, results)) is None:
        return None
    seeds = results.on("test")[baseline.candidate]
    defined = [name for name, value in seeds[0].scores.items() if value is not None]
    title = study.title_of(baseline.objective, baseline.calibrator)
    return Baseline(baseline.candidate, title, {name: mean_score(seeds, name) for name in defined})
