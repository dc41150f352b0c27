"""The model to use for a dataset, and how it did on images that took no part in choosing it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from frozencal.analysis.predictions import Block, SetUse, relabel
from frozencal.analysis.results import Candidate, Results, Scores, label_of, mean_score
from frozencal.analysis.scoring import calibration_groups
from frozencal.analysis.significance import baseline_of
from frozencal.analysis.studies import Study, Track
from frozencal.arrays import Array, pack_texts, read_arrays, unpack_texts, write_arrays
from frozencal.errors import InputError
from frozencal.features import Examples, FeatureSet
from frozencal.files import PathLike, from_plain, read_json, to_plain, write_json
from frozencal.findings import Finding, pack_findings, unpack_findings
from frozencal.heads import Run
from frozencal.metrics import Answers, mean_recall, score
from frozencal.model.building import UNINFORMATIVE
from frozencal.model.checking import Decided
from frozencal.model.choosing import Entrant, HeldOutLosses, entrants, held_out_losses
from frozencal.model.model import Model
from frozencal.model.promise import NOUNS, Promise
from frozencal.model.rules import DAMAGED, Assessment, Decisions
from frozencal.probing.selection import clearly_above_chance
from frozencal.relatives import LEAST_UNRELATED

NO_DOMAIN = "(none)"


@dataclass(frozen=True)
class Baseline:
    """What the papers measure against, in the same study."""

    candidate: str
    title: str
    test: Scores  # means over seeds
    as_model: Scores | None = None  # on test, when it is built as the recommended model was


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
    domains: Mapping[str, Assessment] = field(default_factory=dict)  # of the test set, if several
    leaked: int = 0  # test images that count in none of these, as near copies of others
    baseline: Baseline | None = None

    @property
    def noun(self) -> str:
        """What it answers for, and so what its test scores and counts are of."""
        return NOUNS[self.promise.answer_for]


@dataclass(frozen=True)
class NoModel:
    dataset: str
    track: Track
    reason: str


@dataclass(frozen=True)
class Recommendations:
    recommendations: Sequence[Recommendation]
    without_model: Sequence[NoModel] = ()


@dataclass(frozen=True, kw_only=True)
class Finalist:
    """A study's best model. Of a dataset's finalists, one is recommended."""

    recommendation: Recommendation
    classes: Sequence[str]
    held_out: HeldOutLosses
    beats_chance: bool
    images: Mapping[str, Decided]  # of "test" and of each shifted set
    entrants: Mapping[str, Entrant] = field(default_factory=dict)  # by candidate
    study_warnings: Sequence[Finding] = ()
    model_warnings: Sequence[Finding] = ()  # shown only if it is recommended


_FILE = "recommendations.json"


def write_recommendations(tables: PathLike, recommendations: Recommendations) -> None:
    write_json(Path(tables, _FILE), "recommendations", to_plain(recommendations))


def read_recommendations(tables: PathLike) -> Recommendations:
    path = Path(tables, _FILE)
    return from_plain(Recommendations, read_json(path, "recommendations"), path)


_WARNINGS = ("study_warnings", "model_warnings")


def write_finalist(path: PathLike, finalist: Finalist | None) -> None:
    """`finalist` is None if no run is left in the study."""
    if finalist is None:
        write_arrays(path, "finalist", {}, {"finalist": None})
        return
    metadata = vars(finalist) | {"recommendation": to_plain(finalist.recommendation)}
    metadata["entrants"] = {label: vars(each) for label, each in finalist.entrants.items()}
    metadata |= {name: pack_findings(metadata[name]) for name in _WARNINGS}
    held_out = metadata.pop("held_out")
    arrays = {"ids": pack_texts(held_out.ids), "groups": held_out.groups, "losses": held_out.losses}
    for index, images in enumerate(finalist.images.values()):
        columns = {"ids": pack_texts(images.ids), "labels": images.labels, "groups": images.groups}
        columns |= {"domains": pack_texts(images.domains)} if images.domains else {}
        arrays |= {
            f"{index}/{n}": each for n, each in (columns | images.decisions.arrays()).items()
        }
    write_arrays(path, "finalist", arrays, {"finalist": metadata | {"images": [*finalist.images]}})


def read_finalist(path: PathLike) -> Finalist | None:
    arrays, metadata = read_arrays(path, "finalist")
    if (stored := metadata["finalist"]) is None:
        return None
    stored |= {name: unpack_findings(stored[name]) for name in _WARNINGS}
    images = {}
    for index, name in enumerate(stored.pop("images")):
        own = {n.partition("/")[2]: each for n, each in arrays.items() if n.startswith(f"{index}/")}
        truth = np.array(unpack_texts(own.pop("ids")), object), own.pop("labels"), own.pop("groups")
        domains = unpack_texts(own.pop("domains")) if "domains" in own else ()
        images[name] = Decided(*truth, Decisions(**own), domains)
    return Finalist(
        recommendation=from_plain(Recommendation, stored.pop("recommendation"), path),
        held_out=HeldOutLosses(unpack_texts(arrays["ids"]), arrays["groups"], arrays["losses"]),
        images=images,
        entrants=from_plain(dict[str, Entrant], stored.pop("entrants", {}), path),
        **stored,
    )


def domains_of_answers(rows: pd.DataFrame, model: Model) -> dict[str, str]:
    """From a manifest's rows: by the id of an image, or the name of a case, which may span some."""
    rows = rows[(rows["split"] == "test") & (rows["domain"] != "")].sort_values("domain")
    is_case = (rows["group"] != "") & (model.promise.answer_for == "group")
    found: dict[str, dict[str, None]] = {}
    for name, domain in zip(rows["group"].where(is_case, rows["id"]), rows["domain"], strict=True):
        found.setdefault(name, {})[domain] = None
    return {name: " + ".join(domains) for name, domains in found.items()}


def make_finalist(
    study: Study,
    results: Results,
    blocks: Sequence[Block[Array]],
    model: Model,
    sets: Iterable[tuple[str, FeatureSet]],
    bins: int,
    domains: Mapping[str, str] | None = None,
    leaked: Sequence[str] = (),
) -> Finalist:
    """Try a finished model on "test" and on each shifted set. All its classes compete.

    `domains` are those of the test set, as `domains_of_answers` gives them. The `leaked` test
    images count in no score.
    """
    tested, images = {}, {}
    for name, features in sets:
        rows, examples = relabel(features.examples, model.classes, SetUse(eval_set=name))
        fresh = _not_among(examples, leaked if name in ("test", DAMAGED) else ())
        if name == "test" and len(fresh) < LEAST_UNRELATED * len(rows):
            raise InputError(
                f"{study.dataset}: to {study.backbone}, {len(leaked):,} of the {len(rows):,} test "
                f"images, such as {leaked[0]}, are near copies of images in other splits, so no "
                "score would hold for new ones. Say which belong together, with `group_pattern` or "
                "a `group` column. If they are unrelated, set `find_relatives: false`."
            )
        rows, examples = rows[fresh], examples.take(fresh)
        cases, examples = model.to_answer(examples)
        truth = examples.labels, examples.groups
        logits, decisions = model.logits_and_decisions(features.values[rows], cases)
        decisions = replace(decisions, confidence=decisions.confidence.astype(np.float32))
        images[name] = Decided(np.array(examples.ids, object), *truth, decisions)
        tested[name] = score(Answers(logits, *truth, bins)), images[name].assess(model.promise)

    if domains:
        test = images["test"]
        images["test"] = replace(test, domains=[domains.get(each, "") for each in test.ids])
    by_domain = {
        name or NO_DOMAIN: own.assess(model.promise)
        for name, own in images["test"].by_domain().items()
    }
    label = label_of(model.head.run, model.calibrator.kind if model.calibrator else "")
    recommendation = replace(
        recommendation_for(study, results, results.candidates[label], model.promise, tested),
        reason=model.about.reason,
        run=model.head.run,
        heads_averaged=len(results.on("val")[label]) if study.folds else 1,
        calibrator=model.calibrator.to_card() if model.calibrator else None,
        domains=by_domain if len(by_domain) > 1 else {},
        leaked=len(leaked),
    )
    if baseline := recommendation.baseline:
        candidate = results.candidates[baseline.candidate]
        as_model = _scores_as_model(study, blocks, candidate, bins, leaked)
        recommendation = replace(recommendation, baseline=replace(baseline, as_model=as_model))
    held_out = held_out_losses(study, results, blocks)
    assert model.held_out
    labels, warnings = model.held_out.labels, model.about.warnings
    recall = mean_recall(labels, model.held_out.logits.argmax(axis=1) == labels)
    tells_classes_apart = recall >= clearly_above_chance(np.bincount(labels))
    return Finalist(
        recommendation=recommendation,
        classes=model.classes,
        held_out=held_out[label],
        entrants=entrants(study, results, held_out),
        beats_chance=bool(UNINFORMATIVE not in warnings or tells_classes_apart),
        images=images,
        study_warnings=[each for each in warnings if each != UNINFORMATIVE],
        model_warnings=[each for each in warnings if each == UNINFORMATIVE],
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
        baseline=_baseline(study, results) if promise.answer_for == "image" else None,
    )


def _scores_as_model(
    study: Study,
    blocks: Sequence[Block[Array]],
    candidate: Candidate,
    bins: int,
    leaked: Sequence[str],
) -> Scores:
    """The test scores of the model that a candidate would be built into.

    Heads are affine, so the mean of their logits is the logits of their average.
    """
    kind = candidate.calibrator
    group = next(
        each
        for each in calibration_groups(study, blocks)
        if label_of(each.members[0].run, kind) == candidate.candidate
    )
    test = next(index for index in group.members[0].logits if blocks[index].eval_set == "test")
    logits = np.mean([member.logits[test] for member in group.members], axis=0)
    if calibrator := group.calibrate([kind] if kind else [])[kind].calibrator:
        logits = calibrator.apply(logits)
    examples = blocks[test].examples
    fresh = _not_among(examples, leaked)
    return score(Answers(logits[fresh], examples.labels[fresh], examples.groups[fresh], bins))


def _not_among(examples: Examples, ids: Sequence[str]) -> Array:
    return np.flatnonzero(~pd.Index(examples.ids).isin(ids))


def _baseline(study: Study, results: Results) -> Baseline | None:
    if (baseline := baseline_of(study, results)) is None:
        return None
    seeds = results.on("test")[baseline.candidate]
    defined = [name for name, value in seeds[0].scores.items() if value is not None]
    title = study.title_of(baseline.objective, baseline.calibrator)
    return Baseline(baseline.candidate, title, {name: mean_score(seeds, name) for name in defined})
