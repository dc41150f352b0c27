"""Labels that a model which never saw them rejects, with the image's neighbours on its side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from frozencal.audit.neighbours import Neighbours
from frozencal.audit.space import pieces, sample, sums_by
from frozencal.calibrators.temperature import best_temperature
from frozencal.decisions.familiarity import unit_length
from frozencal.records.arrays import Array

_LEAST_PROBABILITY = 0.5  # of the likelier label
_LEAST_ODDS = 5  # of the likelier label against the given one
_NEIGHBOURS = 10


@dataclass(frozen=True)
class Doubts:
    rows: Array
    likelier: Array  # labels
    probabilities: Array  # of those labels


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
