"""Whether images have changed (covariate shift), judged without labels.

An image's `change` is the Mahalanobis distance of its middle features from the labelled images'.
Those see a change of source, such as noise or another camera, to which the final ones are blind.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from frozencal.arrays import Array
from frozencal.features import FeatureSet
from frozencal.model.familiarity import ROUNDING
from frozencal.model.promise import running_units
from frozencal.neighbours import unit_length
from frozencal.spans import principal_axes

PARTS = 5  # into which rows without folds are dealt
_MOST_ROWS, _MOST_DIRECTIONS = 1024, 256
_SHRINKAGE = 0.1  # of the covariance, towards its mean variance
_FEWEST_ROWS_A_CLASS = 10
_LEAST_EFFECT = 0.1  # by which the mean rank must differ from a half
_STANDARD_ERRORS = 3
FEWEST_TO_TELL = 30
# A changed minority hardly moves the mean rank, but shows among the furthest rows.
_TAIL, _LEAST_EXCESS, _STANDARD_ERRORS_OF_TAIL = 0.05, 0.04, 4


def judged_columns(values: Array, final_width: int) -> Array:
    """The middle features, or the final ones where there are no others."""
    return values[:, final_width:] if values.shape[1] > final_width else values


def fit_look(values: Array) -> Array:
    """How these rows usually look: [1 + directions, width], their mean and then their axes.

    Each axis is as long as the share of a distance along it that is ordinary.
    """
    rows = unit_length(values[:: 1 + len(values) // _MOST_ROWS])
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


def change_of(values: Array, look: Array) -> Array:
    change: Array = squared_distance(unit_length(values).astype(np.float64), look)
    return change


def looks_by_fold(rows: FeatureSet, folds: Array) -> dict[int, Array]:
    """For each fold, the look of all the others, so that its own rows score as new ones would."""
    values = judged_columns(rows.values, rows.final_width)
    others = {fold: np.flatnonzero(folds != fold) for fold in np.unique(folds).tolist()}
    return {
        fold: fit_look(values[each[:: 1 + len(each) // _MOST_ROWS]] if len(each) else values)
        for fold, each in others.items()
    }


def change_by_fold(rows: FeatureSet, folds: Array, looks: dict[int, Array]) -> Array:
    """Rows of a fold that has no look of its own take the first."""
    values, change = judged_columns(rows.values, rows.final_width), np.empty(len(folds))
    for fold in np.unique(folds).tolist():
        members = np.flatnonzero(folds == fold)
        for some in np.array_split(members, 1 + len(members) // _MOST_ROWS):
            change[some] = change_of(values[some], looks.get(fold, looks[min(looks)]))
    return change


# A whole batch against the held-out rows.

_SIGNS = {
    "change": "they look different",
    "unfamiliarity": "their distance from the training images differs",
    "confidence": "the model is less sure of them",
}


@dataclass(frozen=True)
class Drift:
    """Print it for a verdict in words."""

    images: int
    # By score, the mean rank among the held-out rows of the same predicted class. 0.5 is alike.
    ranks: dict[str, float]
    signs: tuple[str, ...]  # the scores that differ clearly, and by much
    has_promise: bool = True
    noun: str = "image"
    seen: int = 0  # further rows that the model learnt from, which say nothing about drift

    @property
    def drifted(self) -> bool:
        return bool(self.signs)

    def __str__(self) -> str:
        seen = f" That leaves out {self.seen:,} that the model learnt from."
        return self._verdict() + seen * bool(self.seen)

    def _verdict(self) -> str:
        tested, nouns = "those that the model was tested on", f"{self.noun}s"
        if self.drifted:
            signs = ", and ".join(_SIGNS[sign] for sign in self.signs)
            return (
                f"These {self.images:,} {nouns} have drifted from {tested}: {signs}. "
                + "Its promise does not apply to them. " * self.has_promise
                + "Label some, and check it with `frozencal evaluate`."
            )
        if self.images < FEWEST_TO_TELL:
            return (
                f"It takes about {FEWEST_TO_TELL} {nouns} to tell whether they are like {tested}."
            )
        words = f"No drift was found: these {self.images:,} {nouns} are like {tested}."
        return (
            words + " As far as can be told without labels, its promise applies." * self.has_promise
        )


def find_drift(batch: dict[str, Array], held_out: dict[str, Array], groups: Array) -> Drift:
    """Rank tests of each score that both hold. Both also hold the `predicted` classes.

    Rows are ranked within their predicted class, so that other class shares alone are no drift.
    """
    is_seen = _is_seen(batch, held_out)
    batch, seen = {name: each[~is_seen] for name, each in batch.items()}, int(is_seen.sum())
    predicted, known = batch["predicted"], held_out["predicted"]
    if not len(predicted):
        return Drift(0, {}, (), seen=seen)
    names = [name for name in _SIGNS if name in batch and name in held_out]
    ranks, share_of_pool = np.empty((len(names), len(predicted))), np.zeros(len(known))
    for label in np.unique(predicted):
        own, peers = predicted == label, known == label
        peers |= peers.sum() < _FEWEST_ROWS_A_CLASS
        share_of_pool += own.mean() * peers / peers.sum()
        for row, name in zip(ranks, names, strict=True):
            ordered, scores = np.sort(held_out[name][peers]), batch[name][own]
            below = ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")
            row[own] = (below + 1) / (2 * len(ordered) + 2)
    rows_a_unit = len(groups) / running_units(groups)[-1]
    noise = np.sqrt(rows_a_unit * (1 / len(predicted) + share_of_pool @ share_of_pool))
    least = max(_LEAST_EFFECT, _STANDARD_ERRORS * noise / np.sqrt(12))
    excess = max(_LEAST_EXCESS, _STANDARD_ERRORS_OF_TAIL * noise * np.sqrt(_TAIL * (1 - _TAIL)))

    def differs(name: str, row: Array) -> bool:
        if name == "confidence":  # a model that is surer than it was is no cause for alarm
            return bool(0.5 - row.mean() > least)
        has_tail = len(row) >= FEWEST_TO_TELL and (row > 1 - _TAIL).mean() - _TAIL > excess
        return bool(abs(row.mean() - 0.5) > least or has_tail)

    signs = tuple(name for name, row in zip(names, ranks, strict=True) if differs(name, row))
    means = dict(zip(names, ranks.mean(axis=1).tolist(), strict=True))
    return Drift(len(predicted), means, signs, seen=seen)


def _is_seen(batch: dict[str, Array], held_out: dict[str, Array]) -> Array:
    """Copies of training rows, unless the features are so coarse that held-out rows look so too."""
    ordinary = held_out.get("unfamiliarity")
    if "unfamiliarity" not in batch or ordinary is None or (ordinary < ROUNDING).mean() > _TAIL:
        return np.zeros(len(batch["predicted"]), bool)
    return batch["unfamiliarity"] < ROUNDING
