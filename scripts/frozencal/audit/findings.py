"""Audit a dataset through one model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from frozencal.audit.copies import FEWEST_ORIGINALS, find_copies
from frozencal.audit.labels import find_doubts
from frozencal.audit.space import whitened
from frozencal.decisions.classifier import Classifier, final_features
from frozencal.decisions.familiarity import reference_rows, unfamiliarity
from frozencal.decisions.rules import decide, probabilities_of
from frozencal.metrics.answers import Answers
from frozencal.metrics.calibration_error import ece
from frozencal.records.arrays import Array
from frozencal.records.audit import GALLERY_SIZE, KINDS, Audit, Kind, Mistake, SetScores, Suspect
from frozencal.records.decisions import Decisions
from frozencal.records.features import Examples, FeatureSet


@dataclass(frozen=True)
class _Images:
    """All splits, one under the other."""

    ids: list[str]
    labels: Array
    classes: Sequence[str]
    splits: Array  # [rows] names
    rows_of: Mapping[str, Array]

    @classmethod
    def of(cls, sets: Mapping[str, FeatureSet]) -> "_Images":
        examples = [each.examples for each in sets.values()]
        splits = np.repeat(list(sets), [len(each.ids) for each in examples])
        return cls(
            ids=[image for each in examples for image in each.ids],
            labels=np.concatenate([each.labels for each in examples]),
            classes=examples[0].classes,
            splits=splits,
            rows_of={name: np.flatnonzero(splits == name) for name in sets},
        )

    def finding(
        self, kind: Kind, row: int, strength: float, other: str = "", other_split: str = ""
    ) -> Suspect:
        return Suspect(
            id=self.ids[row],
            finding=kind,
            other=other,
            label=self.classes[self.labels[row]],
            split=str(self.splits[row]),
            other_split=other_split,
            strength=round(float(strength), 4),
        )


def audit_data(
    classifier: Classifier,
    train: FeatureSet | None,
    val: FeatureSet,
    test: FeatureSet,
    held_out_rows: Array,
    held_out_logits: Array,
    bins: int = 15,
) -> Audit:
    """The arguments are those that the classifier was fitted with, and the test set.

    `held_out_logits` are calibrated, and belong to the rows `held_out_rows` of `val`. Under folds
    `train` and `val` are the same pool.
    """
    is_pool = train is not None and list(train.examples.ids) == list(val.examples.ids)
    given = {"train": train, "val": None if is_pool else val, "test": test}
    sets = {name: each for name, each in given.items() if each is not None}
    images = _Images.of(sets)
    points = whitened([final_features(each) for each in sets.values()])
    test_logits = classifier.logits(test.values)
    held_out = images.rows_of["train" if is_pool else "val"][held_out_rows]
    predicted = [
        (held_out, probabilities_of(held_out_logits)),
        (images.rows_of["test"], probabilities_of(test_logits)),
    ]
    findings = [
        *_label_doubts(images, points, predicted),
        *_near_copies(images, points),
        *_unfamiliar(images, sets, classifier),
    ]
    findings.sort(key=lambda each: (KINDS.index(each.finding), -each.strength, each.id))

    decisions = decide(classifier.rules, test_logits, classifier.unfamiliarity(test.values))
    scores_on = partial(_scores, test_logits, decisions, test.examples.labels, bins)
    copied = {each.id for each in findings if (each.finding, each.split) == ("near_copy", "test")}
    is_original = np.array([image not in copied for image in test.examples.ids])
    return Audit(
        images=len(points),
        findings=findings,
        mistakes=_most_confident_mistakes(test.examples, decisions),
        test=scores_on(np.arange(len(test_logits))),
        test_without_copies=scores_on(is_original) if copied and is_original.any() else None,
    )


def _label_doubts(
    images: _Images, points: Array, predicted: Sequence[tuple[Array, Array]]
) -> Iterator[Suspect]:
    doubts = find_doubts(points, images.labels, predicted)
    for row, likelier, probability in zip(
        doubts.rows, doubts.likelier, doubts.probabilities, strict=True
    ):
        yield images.finding("label_doubt", row, probability, images.classes[likelier])


def _near_copies(images: _Images, points: Array) -> Iterator[Suspect]:
    """Each split is compared with those before it."""
    for rows in images.rows_of.values():
        earlier = rows[0]
        if earlier < FEWEST_ORIGINALS:
            continue
        copies = find_copies(points[rows], points[:earlier], images.labels[:earlier])
        for row, twin, ratio in zip(rows[copies.rows], copies.twins, copies.ratios, strict=True):
            yield images.finding(
                "near_copy", row, 1 - ratio, images.ids[twin], str(images.splits[twin])
            )


def _unfamiliar(
    images: _Images, sets: Mapping[str, FeatureSet], classifier: Classifier
) -> Iterator[Suspect]:
    """The model's own flag. A training image is not compared with itself or with its group."""
    limit, reference = classifier.rules.unfamiliar_above, classifier.reference
    if limit is None or reference is None:
        return
    for name, features in sets.items():
        groups, labels = features.examples.groups, features.examples.labels
        own_groups = (groups, groups[reference_rows(labels)]) if name == "train" else None
        scores = unfamiliarity(final_features(features), reference, own_groups)
        for row in np.flatnonzero(scores > limit):
            yield images.finding("unfamiliar", images.rows_of[name][row], scores[row] / limit)


def _scores(
    logits: Array, decisions: Decisions, labels: Array, bins: int, rows: Array
) -> SetScores:
    answers, answered = Answers(logits[rows], labels[rows]), ~decisions.abstain[rows]
    return SetScores(
        images=len(answered),
        accuracy=float(answers.correct.mean()),
        ece=ece(answers.confidence, answers.correct, bins),
        nll=float(answers.nll.mean()),
        answered=int(answered.sum()),
        wrong_answers=int((answered & ~answers.correct).sum()),
    )


def _most_confident_mistakes(test: Examples, decisions: Decisions) -> list[Mistake]:
    wrong = np.flatnonzero(decisions.predicted != test.labels)
    abstain = decisions.abstain
    return [
        Mistake(
            id=test.ids[row],
            label=test.classes[test.labels[row]],
            predicted=test.classes[decisions.predicted[row]],
            confidence=float(decisions.confidence[row]),
            abstain=bool(abstain[row]),
        )
        for row in wrong[np.argsort(-decisions.confidence[wrong], kind="stable")[:GALLERY_SIZE]]
    ]
