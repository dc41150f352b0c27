"""Near copies: pairs that are far closer to each other than to their other neighbours.

No fixed distance would do. Handwritten digits lie closer to each other than a photo does to its
own mirror image.
"""

from dataclasses import dataclass

import numpy as np

from frozencal.audit.neighbours import Neighbours
from frozencal.records.arrays import Array

FEWEST_ORIGINALS = 3
_NEIGHBOURS = 10
_LARGEST_RATIO = 0.65
_CHANCE = 1e-4  # that one neighbour of an ordinary image comes close enough to be listed


@dataclass(frozen=True)
class Copies:
    rows: Array  # among the points that were checked
    twins: Array  # among the originals
    ratios: Array  # the pair's distance, over the distance to their other neighbours


def find_copies(points: Array, originals: Array, original_labels: Array) -> Copies:
    """The `points` that copy one of the `originals`."""
    count = min(_NEIGHBOURS, len(originals) - 1)
    neighbours = Neighbours(originals)
    nearest, distances = neighbours.of(points, count)
    twins = nearest[:, 0]
    distinct_twins, place = np.unique(twins, return_inverse=True)
    twin_distances = neighbours.of(originals[distinct_twins], count + 1)[1][place, 1:]

    # The neighbour that sets the scale must be of the same class, or in a small class every
    # image would look like a copy of its classmates.
    rank = (np.bincount(original_labels)[original_labels[twins]] // 2).clip(2, count)
    scale = np.sqrt(_at(distances, rank) * _at(twin_distances, rank))
    ratios = distances[:, 0] / scale
    rows = np.flatnonzero(ratios < _largest_ratio(distances, rank))
    return Copies(rows, twins[rows], ratios[rows])


def _largest_ratio(distances: Array, rank: Array) -> float:
    """Data that vary in few ways have close pairs by chance, so they get a stricter limit.

    In d dimensions, a neighbour falls within a share r of the scale with probability r ** d, and
    the distance to the k-th neighbour grows as k ** (1 / d). The second fact gives d.
    """
    rank = rank.clip(min(4, distances.shape[1]))  # spares the nearest, which may be a twin
    growth = np.log(_at(distances, rank) / _at(distances, rank // 2)) / np.log(rank / (rank // 2))
    return min(_LARGEST_RATIO, float(_CHANCE ** np.median(growth)))


def _at(distances: Array, rank: Array) -> Array:
    """Each row's distance to its neighbour of that rank, the nearest being 1."""
    chosen: Array = distances[np.arange(len(rank)), rank - 1]
    return chosen
