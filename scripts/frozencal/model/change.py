"""How changed one image looks, judged without its label. It is the greater of two scores.

One is the Mahalanobis distance of its middle features from the labelled images'. That sees most
changes of source, such as noise or another camera, to which the final features are blind. The
other is how far it lies toward the rehearsed copies. That also sees a turned or inverted picture,
whose textures are ordinary.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from frozencal.arrays import Array
from frozencal.features import FeatureSet
from frozencal.neighbours import unit_length
from frozencal.spans import principal_axes

PARTS = 5  # into which rows without folds are dealt
USUAL_SHARE = 0.9  # of ordinary images do not look clearly changed
_MOST_ROWS, _MOST_DIRECTIONS = 1024, 256
_SHRINKAGE = 0.1  # of the covariance, towards its mean variance
_RIDGE = 2  # for each row, on columns of variance 1
_AXIS_WEIGHT = 1.4  # damage that only the axis sees stands out less, so the axis counts for more


def judged_columns(values: Array, final_width: int) -> Array:
    """The middle features, or the final ones where there are no others."""
    return values[:, final_width:] if values.shape[1] > final_width else values


def fit_look(values: Array) -> Array:
    """How these rows usually look: [1 + directions, width], their mean and then their axes.

    Each axis is as long as the share of a distance along it that is ordinary.
    """
    rows = unit_length(_thinned(values))
    mean = rows.mean(axis=0)
    variances, axes = principal_axes(rows - mean, _MOST_DIRECTIONS)
    beyond = variances[_MOST_DIRECTIONS:].sum() / max(1, len(mean) - _MOST_DIRECTIONS)
    floor = _SHRINKAGE / (1 - _SHRINKAGE) * variances.sum() / len(mean) + 1e-12
    ordinary = 1 - (beyond + floor) / (variances[: len(axes)] + floor)
    look: Array = np.vstack([mean, axes * np.sqrt(ordinary.clip(0))[:, None]])
    return look


def squared_distance(unit_rows: Any, look: Any) -> Any:
    """For rows of length 1, as arrays or as tensors."""
    centred = unit_rows - look[0]
    return (centred**2).sum(1) - ((centred @ look[1:].T) ** 2).sum(1)


def along(rows: Any, damage_axis: Any) -> Any:
    """For arrays or tensors. The axis is an offset, and then a weight for each column."""
    return damage_axis[0] + rows @ damage_axis[1:]


def change_of(values: Array, final_width: int, look: Array, damage_axis: Array | None) -> Array:
    unit_rows = unit_length(judged_columns(values, final_width)).astype(np.float64)
    distance: Array = squared_distance(unit_rows, look)
    return distance if damage_axis is None else np.maximum(distance, along(values, damage_axis))


@dataclass(frozen=True)
class ChangeByFold:
    """For each fold, what was fitted on the others, so that its own rows score as if new."""

    looks: dict[int, Array]
    damage_axes: dict[int, Array] = field(default_factory=dict)

    @classmethod
    def fit(cls, rows: FeatureSet, folds: Array) -> "ChangeByFold":
        values, looks = judged_columns(rows.values, rows.final_width), {}
        for fold in np.unique(folds).tolist():
            others = np.flatnonzero(folds != fold)
            looks[fold] = fit_look(values[_thinned(others)] if len(others) else values)
        return cls(looks)

    def for_new_rows(self) -> tuple[Array, Array | None]:
        """The first look, and the mean axis: one fold's would favour some classes by chance."""
        axes = list(self.damage_axes.values())
        return self.looks[min(self.looks)], np.mean(axes, axis=0) if axes else None

    def of(self, rows: FeatureSet, folds: Array) -> Array:
        """Rows of a fold that has nothing of its own count as new."""
        change, (look, axis) = np.empty(len(folds)), self.for_new_rows()
        for fold, some in _pieces(folds):
            parts = self.looks.get(fold, look), self.damage_axes.get(fold, axis)
            change[some] = change_of(rows.values[some], rows.final_width, *parts)
        return change

    def with_axes(
        self, axes: dict[int, Array], ordinary: FeatureSet, folds: Array
    ) -> "ChangeByFold":
        """Scale the axes so that ordinary rows spread along them as their distances do."""
        scores = np.empty(len(folds))
        for fold, some in _pieces(folds):
            scores[some] = along(ordinary.values[some], axes[fold])
        middle, high = np.quantile(scores, [0.5, USUAL_SHARE])
        usual, far = np.quantile(self.of(ordinary, folds), [0.5, USUAL_SHARE])
        scale = _AXIS_WEIGHT * (far - usual) / (high - middle) if high > middle else 0
        scaled = {
            fold: np.append(usual + scale * (axis[0] - middle), scale * axis[1:])
            for fold, axis in axes.items()
        }
        return replace(self, damage_axes=scaled)


def fit_damage_axes(
    ordinary: Array, folds: Array, copies: Array, copy_folds: Array
) -> dict[int, Array]:
    """For each fold, a ridge regression that tells the other folds' copies from their images."""
    kept = _thinned(np.arange(len(ordinary)))
    rows = np.vstack([ordinary[kept], copies], dtype=float)
    row_folds = np.append(folds[kept], copy_folds)
    is_copy, mean, spread = np.arange(len(rows)) >= len(kept), rows.mean(axis=0), rows.std(axis=0)
    spread[spread == 0] = 1
    rows = (rows - mean) / spread
    products, axes = rows @ rows.T, {}  # the rows are few, however wide the backbone is
    for fold in np.unique(folds).tolist():
        others = np.flatnonzero(row_folds != fold)
        system = products[np.ix_(others, others)] + _RIDGE * len(others) * np.eye(len(others))
        weights = np.linalg.solve(system, is_copy[others] - is_copy.mean()) @ rows[others] / spread
        axes[fold] = np.append(-mean @ weights, weights)
    return axes


def _thinned(rows: Array) -> Array:
    return rows[:: 1 + len(rows) // _MOST_ROWS]


def _pieces(folds: Array) -> Iterator[tuple[int, Array]]:
    for fold in np.unique(folds).tolist():
        members = np.flatnonzero(folds == fold)
        for some in np.array_split(members, 1 + len(members) // _MOST_ROWS):
            yield fold, some
