"""The space in which the audit compares images."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from frozencal.decisions.familiarity import unit_length
from frozencal.records.arrays import Array

ROWS_AT_ONCE = 2048
_SAMPLE_ROWS = 10_000


def sample(rows: int, most: int = _SAMPLE_ROWS) -> Array:
    """A fixed draw of row numbers, in order."""
    return np.sort(np.random.default_rng(0).permutation(rows)[:most])


def pieces(rows: int) -> list[slice]:
    return [slice(start, start + ROWS_AT_ONCE) for start in range(0, rows, ROWS_AT_ONCE)]


def whitened(sets: Sequence[Array]) -> Array:
    """The features of all sets, one under the other, as points of length 1.

    Directions in which all images vary a lot are scaled down. Otherwise a few of them would
    decide every distance, and hide the details that tell a copy from a similar image.
    """
    points = np.empty((sum(map(len, sets)), sets[0].shape[1]), np.float32)
    np.concatenate(sets, out=points)
    drawn = unit_length(points[sample(len(points))])
    centre = drawn.mean(axis=0)
    drawn -= centre
    variances, directions = np.linalg.eigh(drawn.T @ drawn / len(drawn))
    # Adding the mean variance keeps directions that hold only noise from being blown up. Few
    # images span few directions, and the mean is over those.
    mean_variance = variances.sum() / min(drawn.shape)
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
