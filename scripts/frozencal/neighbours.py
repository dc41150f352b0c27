"""Which rows are near each other: a space to compare them in, and a search of it."""

import math

import numpy as np
from scipy.sparse import csr_array

from frozencal.arrays import Array

ROWS_AT_ONCE = 2048
_SAMPLE_ROWS = 10_000
_SMALLEST_DISTANCE = 1e-3  # less is the rounding of a float32 cosine


def sample(rows: int, most: int = _SAMPLE_ROWS) -> Array:
    """A fixed draw of row numbers, in order."""
    return np.sort(np.random.default_rng(0).permutation(rows)[:most])


def pieces(rows: int) -> list[slice]:
    return [slice(start, start + ROWS_AT_ONCE) for start in range(0, rows, ROWS_AT_ONCE)]


def unit_length(features: Array) -> Array:
    features = np.asarray(features, np.float32)
    scaled: Array = features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)
    return scaled


def distance_of(cosines: Array) -> Array:
    """Between points of length 1."""
    distances: Array = np.sqrt((2 - 2 * cosines).clip(_SMALLEST_DISTANCE**2))
    return distances


def whiten(points: Array, rows_a_direction: int = 1) -> Array:
    """Turn float32 features into points of length 1, in place.

    Directions in which all images vary a lot are scaled down. Otherwise a few of them would
    decide every distance, and hide the details that tell a copy from a similar image. A
    larger `rows_a_direction` whitens a small set less.
    """
    drawn = unit_length(points[sample(len(points))])
    centre = drawn.mean(axis=0)
    drawn -= centre
    variances, directions = np.linalg.eigh(drawn.T @ drawn / len(drawn))
    # Adding the mean variance keeps directions that hold only noise from being blown up. Few
    # images span few directions, and the mean is over those.
    mean_variance = variances.sum() / min(len(drawn) / rows_a_direction, drawn.shape[1])
    whitening = directions / np.sqrt(variances.clip(0) + mean_variance).clip(1e-6)
    for rows in pieces(len(points)):
        points[rows] = unit_length((unit_length(points[rows]) - centre) @ whitening)
    return points


def sums_by(keys: Array, points: Array, count: int) -> Array:
    """Row `k` is the sum of the points whose key is `k`."""
    members = csr_array(
        (np.ones(len(keys), np.float32), (keys, np.arange(len(keys)))), shape=(count, len(keys))
    )
    sums: Array = members @ points
    return sums


# Nearest neighbours among points of length 1, without comparing all pairs of a large set.

EXACT_UP_TO = 10_000  # points
_CLUSTERS_SEARCHED = 8
_SAMPLE_ROWS_A_CLUSTER = 32
_KMEANS_STEPS = 4


class Neighbours:
    """A large set is cut into √n clusters, and a query looks only into those nearest to it."""

    def __init__(self, points: Array, exact_up_to: int = EXACT_UP_TO) -> None:
        clusters = 1 if len(points) <= exact_up_to else math.isqrt(len(points))
        self._points = points
        self._centres = _kmeans(points, clusters)
        self._members = _rows_by_key(_most_alike(points, self._centres, 1), clusters)

    def of(self, queries: Array, count: int) -> tuple[Array, Array]:
        """The rows of each query's `count` nearest points and their distances, nearest first."""
        found = np.zeros((len(queries), count), np.int64)
        cosines = np.full((len(queries), count), -1, np.float32)
        searched = _most_alike(queries, self._centres, _CLUSTERS_SEARCHED)
        visitors = _rows_by_key(searched, len(self._centres))
        for members, visiting in zip(self._members, visitors, strict=True):
            for some in pieces(len(members)):
                candidates = self._points[members[some]]
                for rows in (visiting[piece] for piece in pieces(len(visiting))):
                    new = queries[rows] @ candidates.T
                    best = _largest(new, count)
                    both_rows = np.hstack([found[rows], members[some][best]])
                    both = np.hstack([cosines[rows], np.take_along_axis(new, best, 1)])
                    kept = np.argsort(-both, axis=1, kind="stable")[:, :count]
                    found[rows] = np.take_along_axis(both_rows, kept, 1)
                    cosines[rows] = np.take_along_axis(both, kept, 1)
        return found, distance_of(cosines)


def _kmeans(points: Array, clusters: int) -> Array:
    """Rough centres, which is all that the search needs."""
    drawn = points[sample(len(points), _SAMPLE_ROWS_A_CLUSTER * clusters)]
    centres: Array = drawn[sample(len(drawn), clusters)]
    for _ in range(_KMEANS_STEPS):
        centres = unit_length(sums_by(_most_alike(drawn, centres, 1)[:, 0], drawn, clusters))
    return centres


def _most_alike(points: Array, centres: Array, count: int) -> Array:
    nearest = np.empty((len(points), min(count, len(centres))), np.int64)
    for rows in pieces(len(points)):
        nearest[rows] = _largest(points[rows] @ centres.T, count)
    return nearest


def _largest(values: Array, count: int) -> Array:
    """The columns of each row's `count` largest values, in no order."""
    count = min(count, values.shape[1])
    return np.argpartition(values, -count, axis=1)[:, -count:]


def _rows_by_key(keys: Array, count: int) -> list[Array]:
    """For each key under `count`, the rows of the matrix `keys` that hold it."""
    rows = np.argsort(keys, axis=None, kind="stable") // keys.shape[1]
    return np.split(rows, np.bincount(keys.ravel(), minlength=count).cumsum()[:-1])
