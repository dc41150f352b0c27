"""Put a study's finished model to the test, and record it as the study's finalist."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from frozencal.analysis.building import BuiltModel
from frozencal.analysis.candidates import mean_score
from frozencal.analysis.choosing import Winner
from frozencal.analysis.predict import SetUse, relabel
from frozencal.analysis.scoring import outcomes_of
from frozencal.analysis.significance import baseline_of
from frozencal.decisions.assessment import assess
from frozencal.decisions.classifier import Classifier
from frozencal.decisions.rules import decide
from frozencal.findings import Finding
from frozencal.metrics.answers import Answers
from frozencal.metrics.recall import mean_recall
from frozencal.metrics.registry import score
from frozencal.probing.guards import clearly_above_chance, clearly_below_class_shares
from frozencal.records.arrays import Array
from frozencal.records.decisions import Assessment, Promise
from frozencal.records.features import FeatureSet
from frozencal.records.recommendations import Baseline, DecidedImages, Finalist, Recommendation
from frozencal.records.results import Candidate, Results, Scores
from frozencal.records.studies import Study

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
