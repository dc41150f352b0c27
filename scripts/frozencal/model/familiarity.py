"""How unlike the training images a new one is: the cosine distance to the nearest of them.

The distance to the nearest of a second class, its rival, shows an image that lies between classes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from frozencal.arrays import Array
from frozencal.features import FeatureSet
from frozencal.model.promise import conformal_quantile
from frozencal.neighbours import unit_length
from frozencal.relatives import WIDE_ENOUGH

REFERENCE_ROWS = 2048
_REFERENCE_ROWS_A_CLASS = 8  # with many classes the reference grows to keep this many
_ROWS_AT_ONCE = 2048
ROUNDING = 1e-5  # of a float32 cosine, which must not flag a copy of a training image


def reference_rows(labels: Array) -> Array:
    """The training rows to compare with: all, or a fixed draw that spares the small classes."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    place_in_class = np.arange(len(labels)) - labels[by_class].searchsorted(labels[by_class])
    most = max(REFERENCE_ROWS, _REFERENCE_ROWS_A_CLASS * len(np.unique(labels)))
    return np.sort(by_class[np.argsort(place_in_class, kind="stable")[:most]])


def unfamiliarity(
    features: Array, reference: Array, groups: tuple[Array, Array] | None = None
) -> Array:
    """From 0 for a copy of a reference row to 2. `reference` has rows of length 1.

    With `groups`, those of the features and those of the reference, no row is compared with its
    own group. So training rows score as new ones would.
    """
    return _distances(features, reference, groups, lambda cosines: cosines.max(axis=1))


def rival_distance(
    features: Array, reference: Array, labels: Array, groups: tuple[Array, Array] | None = None
) -> Array:
    """Likewise, to the nearest reference row that has another label than the nearest of all."""
    return _distances(features, reference, groups, lambda cosines: rival_cosine(cosines, labels))


def rival_cosine(cosines: Any, labels: Any, xp: Any = np) -> Any:
    """With torch as `xp`, ONNX can trace this."""
    is_rival = labels[xp.argmax(cosines, 1)][:, None] != labels
    return xp.amax(xp.where(is_rival, cosines, -1.0), 1)


def _distances(
    features: Array,
    reference: Array,
    groups: tuple[Array, Array] | None,
    chosen: Callable[[Array], Array],
) -> Array:
    scores = np.empty(len(features))
    for start in range(0, len(features), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        cosines = unit_length(features[rows, : reference.shape[1]]) @ reference.T
        if groups:
            cosines[groups[0][rows, None] == groups[1]] = -1
        scores[rows] = 1 - chosen(cosines)
    return scores.clip(0, 2)


def copies(features: Array, reference: Array) -> Array:
    """Which rows are in the reference. Very few columns cannot tell a copy from a neighbour."""
    is_telling = reference.shape[1] >= WIDE_ENOUGH
    return (unfamiliarity(features, reference) < ROUNDING) & is_telling


def fit_limit(scores: Array, groups: Array, rate: float) -> float:
    """The score that a share `rate` of ordinary images exceed.

    With too few rows for that rate it is their highest score, which flags about one image in
    `groups + 1`.
    """
    return min(conformal_quantile(scores, groups, 1 - rate), float(scores.max())) + ROUNDING


def final_features(features: FeatureSet) -> Array:
    """Of the first view, if the images were augmented."""
    values = features.values[0] if features.values.ndim == 3 else features.values
    return values[:, : features.final_width]
