"""The data audit: doubtful labels, near copies and unfamiliar images, seen through one model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, get_args

import numpy as np
import pyarrow as pa
from scipy.special import softmax

from frozencal.arrays import Array, read_arrays, read_table, write_arrays, write_table
from frozencal.calibrators import best_temperature
from frozencal.features import Examples, FeatureSet
from frozencal.files import PathLike, from_plain, to_plain
from frozencal.metrics import Answers, top_label_ece
from frozencal.model.familiarity import final_features, reference_rows, unfamiliarity
from frozencal.model.model import Model
from frozencal.model.rules import Decisions, probabilities_of
from frozencal.neighbours import Neighbours, pieces, sample, sums_by, unit_length, whiten
from frozencal.relatives import find_families, related_pairs
from frozencal.spans import span_coordinates

# What the data audit found. It changes no data and no choice, and only `leaked` changes a score.

Kind = Literal["label_doubt", "near_copy", "unfamiliar"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_NEAR_COPY = 0.62, 1e-4  # wider than the data check's limit, since a suspect is only listed
GALLERY_SIZE = 12  # how many mistakes, and findings of each kind, the report shows

Thumbnails = Mapping[str, bytes]  # JPEG files by image id


@dataclass(frozen=True, kw_only=True)
class Suspect:
    """One row of tables/audit.csv.

    | finding | other | strength (higher is more striking) |
    |---|---|---|
    | label_doubt | the likelier label | the probability of that label |
    | near_copy | the twin's id | 1 for equal features, 0 if no closer than other neighbours |
    | unfamiliar | "" | its distance from the training images, in multiples of the limit |
    """

    id: str
    finding: Kind
    other: str = ""
    label: str  # as given
    split: str  # train, val or test
    other_split: str = ""  # the twin's
    strength: float


@dataclass(frozen=True, kw_only=True)
class Mistake:
    """A test image that the model got wrong."""

    id: str
    label: str
    predicted: str
    confidence: float
    abstain: bool


@dataclass(frozen=True, kw_only=True)
class SetScores:
    """The model on some test images. Accuracy and ECE are shares between 0 and 1."""

    images: int
    accuracy: float
    ece: float
    nll: float
    answered: int
    wrong_answers: int


@dataclass(frozen=True, kw_only=True)
class Audit:
    images: int  # how many were checked, in all splits
    findings: Sequence[Suspect]  # by kind, the strongest first
    mistakes: Sequence[Mistake]  # the GALLERY_SIZE most confident, in that order
    test: SetScores
    test_without_copies: SetScores | None  # None if no test image is a near copy, or all are
    leaked: Sequence[str] = ()  # the test images that are relatives by the data check's own limit

    def of_kind(self, kind: Kind) -> list[Suspect]:
        return [each for each in self.findings if each.finding == kind]

    def gallery(self, kind: Kind) -> list[Suspect]:
        """The findings that the report shows with their pictures."""
        return self.of_kind(kind)[:GALLERY_SIZE]

    def pictured_ids(self) -> list[str]:
        """The images that need a thumbnail."""
        ids = [mistake.id for mistake in self.mistakes]
        ids += [each.id for kind in KINDS for each in self.gallery(kind)]
        ids += [each.other for each in self.gallery("near_copy")]
        return list(dict.fromkeys(ids))


def write_audit(path: PathLike, audit: Audit | None) -> None:
    """`audit` is None if the study gave no model to look through."""
    plain = to_plain(audit) if audit else {}
    write_table(path, "audit", pa.Table.from_pylist(plain.pop("findings", [])), plain)


def read_audit(path: PathLike) -> Audit | None:
    table, rest = read_table(path, "audit")
    return from_plain(Audit, rest | {"findings": table.to_pylist()}, path) if rest else None


def write_thumbnails(path: PathLike, thumbnails: Thumbnails) -> None:
    arrays = {str(i): np.frombuffer(jpeg, np.uint8) for i, jpeg in enumerate(thumbnails.values())}
    write_arrays(path, "thumbnails", arrays, {"ids": list(thumbnails)})


def read_thumbnails(path: PathLike) -> Thumbnails:
    arrays, metadata = read_arrays(path, "thumbnails")
    return {image: arrays[str(i)].tobytes() for i, image in enumerate(metadata["ids"])}


# Labels that a model which never saw them rejects, with the image's neighbours on its side.

_LEAST_PROBABILITY = 0.5  # of the likelier label
_LEAST_ODDS = 5  # of the likelier label against the given one
_NEIGHBOURS = 10


@dataclass(frozen=True)
class Doubts:
    rows: Array
    likelier: Array  # labels
    probabilities: Array  # of those labels


def whitened_points(features: Array) -> Array:
    """As `whiten`, which reads only lengths and angles, in no more columns than rows."""
    if len(features) < features.shape[1]:
        features = span_coordinates(features).astype(np.float32, order="C")
    return whiten(features)


def find_doubts(points: Array, labels: Array, predicted: Sequence[tuple[Array, Array]]) -> Doubts:
    """`predicted` holds rows, and their probabilities from a model that was not trained on them.

    All other rows are judged by the class means.
    """
    found = [_rejected(rows, probabilities, labels) for rows, probabilities in predicted]
    unpredicted = np.ones(len(labels), bool)
    for rows, _ in predicted:
        unpredicted[rows] = False
    found += [
        _rejected(rows, probabilities, labels)
        for rows, probabilities in by_class_means(points, labels, np.flatnonzero(unpredicted))
    ]
    rows, likelier, probabilities = map(np.concatenate, zip(*found, strict=True))
    kept = _neighbours_prefer(points, labels, rows, likelier)
    return Doubts(rows[kept], likelier[kept], probabilities[kept])


def by_class_means(points: Array, labels: Array, rows: Array) -> Iterator[tuple[Array, Array]]:
    """Yield some of the `rows` at a time, with probabilities that owe nothing to their own label.

    A logit is the cosine to the mean of a class's other images, so leaving one out needs no
    refit. On whitened points this comes close to linear discriminant analysis.
    """
    sizes = np.bincount(labels)
    rows = rows[sizes[labels[rows]] > 1]  # nothing can vouch for the only image of a class
    if not len(rows):
        return
    sums = sums_by(labels, points, len(sizes))
    means = unit_length(sums)

    def cosines(some: Array) -> Array:
        chosen, own = points[some], labels[some]
        result: Array = chosen @ means.T
        result[np.arange(len(some)), own] = (chosen * unit_length(sums[own] - chosen)).sum(axis=1)
        return result

    drawn = rows[sample(len(rows))]
    temperature, _ = best_temperature(cosines(drawn), labels[drawn])
    for piece in pieces(len(rows)):
        yield rows[piece], softmax(cosines(rows[piece]) / temperature, axis=1)


def _rejected(rows: Array, probabilities: Array, labels: Array) -> tuple[Array, Array, Array]:
    best, given = probabilities.max(axis=1), probabilities[np.arange(len(rows)), labels[rows]]
    rejected = (best >= _LEAST_PROBABILITY) & (best >= _LEAST_ODDS * given)
    return rows[rejected], probabilities.argmax(axis=1)[rejected], best[rejected]


def _neighbours_prefer(points: Array, labels: Array, rows: Array, likelier: Array) -> Array:
    """Votes count as shares of their class, so that a large class does not outvote a rare one."""
    nearest, _ = Neighbours(points).of(points[rows], min(_NEIGHBOURS + 1, len(points)))
    weights = (nearest != rows[:, None]) / np.bincount(labels)[labels[nearest]]

    def votes(wanted: Array) -> Array:
        total: Array = (weights * (labels[nearest] == wanted[:, None])).sum(axis=1)
        return total

    return votes(likelier) > votes(labels[rows])


# Audit a dataset through one model.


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
    model: Model, train: FeatureSet | None, val: FeatureSet, test: FeatureSet, bins: int = 15
) -> Audit:
    """`train` and `val` are what the model was built from. Under folds they are the same pool."""
    assert model.held_out
    is_pool = train is not None and list(train.examples.ids) == list(val.examples.ids)
    given = {"train": train, "val": None if is_pool else val, "test": test}
    sets = {name: each for name, each in given.items() if each is not None}
    images = _Images.of(sets)
    features = np.concatenate([final_features(each) for each in sets.values()], dtype=np.float32)
    copies = list(_near_copies(images, features))
    points = whitened_points(features)
    test_logits, decisions = model.logits_and_decisions(test.values)
    held_out = images.rows_of["train" if is_pool else "val"][model.held_out.positions]
    predicted = [
        (held_out, probabilities_of(model.held_out.logits)),
        (images.rows_of["test"], probabilities_of(test_logits)),
    ]
    findings = [
        *_label_doubts(images, points, predicted),
        *copies,
        *_unfamiliar(images, sets, model),
    ]
    findings.sort(key=lambda each: (KINDS.index(each.finding), -each.strength, each.id))

    scores_on = partial(_scores, test_logits, decisions, test.examples.labels, bins)
    copied = {each.id for each in findings if (each.finding, each.split) == ("near_copy", "test")}
    is_original = np.array([image not in copied for image in test.examples.ids])
    return Audit(
        images=len(points),
        findings=findings,
        mistakes=_most_confident_mistakes(test.examples, decisions),
        test=scores_on(np.arange(len(test_logits))),
        test_without_copies=scores_on(is_original) if copied and is_original.any() else None,
        leaked=_leaked(images, features) if copied else [],
    )


def _leaked(images: _Images, features: Array) -> list[str]:
    """The data check compared pixels. A backbone also sees through crops and turns."""
    families, is_test = find_families(features, images.labels), images.splits == "test"
    rows = np.flatnonzero(is_test & np.isin(families, families[~is_test]))
    return [images.ids[row] for row in rows]


def _label_doubts(
    images: _Images, points: Array, predicted: Sequence[tuple[Array, Array]]
) -> Iterator[Suspect]:
    doubts = find_doubts(points, images.labels, predicted)
    for row, likelier, probability in zip(
        doubts.rows, doubts.likelier, doubts.probabilities, strict=True
    ):
        yield images.finding("label_doubt", row, probability, images.classes[likelier])


def _near_copies(images: _Images, features: Array) -> Iterator[Suspect]:
    """Each image that is linked to one of an earlier split, with the closest of those."""
    pairs = related_pairs(features, images.labels, close=_NEAR_COPY)
    twins, rows = np.sort([pairs.rows, pairs.twins], axis=0)
    across = np.flatnonzero(images.splits[rows] != images.splits[twins])
    across = across[np.argsort(pairs.ratios[across], kind="stable")]
    for pair in across[np.unique(rows[across], return_index=True)[1]]:
        twin, strength = twins[pair], 1 - pairs.ratios[pair]
        yield images.finding(
            "near_copy", rows[pair], strength, images.ids[twin], str(images.splits[twin])
        )


def _unfamiliar(images: _Images, sets: Mapping[str, FeatureSet], model: Model) -> Iterator[Suspect]:
    """The model's own flag. A training image is not compared with itself or with its group."""
    limit, reference = model.rules.unfamiliar_above, model.reference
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
        ece=top_label_ece(answers.confidence, answers.correct, bins),
        nll=float(answers.nll.mean()),
        answered=int(answered.sum()),
        wrong_answers=int((answered & ~answers.correct).sum()),
    )


def _most_confident_mistakes(test: Examples, decisions: Decisions) -> list[Mistake]:
    wrong = np.flatnonzero(decisions.predicted != test.labels)
    return [
        Mistake(
            id=test.ids[row],
            label=test.classes[test.labels[row]],
            predicted=test.classes[decisions.predicted[row]],
            confidence=float(decisions.confidence[row]),
            abstain=bool(decisions.abstain[row]),
        )
        for row in wrong[np.argsort(-decisions.confidence[wrong], kind="stable")[:GALLERY_SIZE]]
    ]
