"""Guards keep selection from a model that has learned nothing, whose ECE can be the lowest."""

from collections.abc import Mapping

import numpy as np

from frozencal.records.arrays import Array

_ONE_SIDED_5_PERCENT = 1.645
_CLEAR_LIKELIHOOD_RATIO = 20  # a model without signal reaches it at most one time in twenty


def apply_guard(
    guard: str, scores: Mapping[str, Array], class_counts: Array
) -> tuple[Array, float]:
    """Which configurations pass, and the accuracy that the guard asks for."""
    if guard == "none":
        return np.ones(len(scores["nll"]), bool), 0.0
    if guard == "twice_chance":
        least = 2 / len(class_counts)
        passes = scores["accuracy"] >= least - 1e-7  # scores may have been through float32
        return passes, least
    least, most = clearly_above_chance(class_counts), clearly_below_class_shares(class_counts)
    # A rare class may never be the likeliest answer, and still have good probabilities.
    passes = (scores["balanced_accuracy"] >= least) | (scores["nll"] <= most)
    return passes, least


def clearly_above_chance(class_counts: Array) -> float:
    """The balanced accuracy that guessing reaches one time in twenty, at most halfway to 1."""
    counts = class_counts[class_counts > 0]
    chance = 1 / max(len(counts), 2)
    error = np.sqrt((chance * (1 - chance) / counts).sum()) / len(counts)
    return float(min(chance + _ONE_SIDED_5_PERCENT * error, (chance + 1) / 2))


def clearly_below_class_shares(class_counts: Array) -> float:
    """The NLL that makes the labels 20 times likelier than always answering the class shares."""
    rows = class_counts.sum()
    shares = class_counts[class_counts > 0] / rows
    return float(-(shares @ np.log(shares)) - np.log(_CLEAR_LIKELIHOOD_RATIO) / rows)
