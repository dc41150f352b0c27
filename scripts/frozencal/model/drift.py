"""Whether a batch of images has drifted from the held-out ones (covariate shift)."""

from dataclasses import dataclass

import numpy as np

from frozencal.arrays import Array
from frozencal.model.familiarity import ROUNDING
from frozencal.model.promise import running_units

_FEWEST_ROWS_A_CLASS = 10
_LEAST_EFFECT = 0.1  # by which the mean rank must differ from a half
_STANDARD_ERRORS = 3
FEWEST_TO_TELL = 30
# A changed minority hardly moves the mean rank, but shows among the furthest rows.
_TAIL, _LEAST_EXCESS, _STANDARD_ERRORS_OF_TAIL = 0.05, 0.04, 4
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
