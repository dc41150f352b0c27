"""Which fold each seed holds out, and which rows that leaves to train on."""

from collections.abc import Sequence

import numpy as np

from frozencal.errors import InputError
from frozencal.records.arrays import Array
from frozencal.records.features import FeatureSet

USUAL_SEEDS = (42, 123, 456, 789, 1024)


def assign_folds(seeds: Sequence[int], folds: int) -> dict[int, int]:
    """Give each seed another fold, where possible one that adding a seed will not take from it."""
    assigned: dict[int, int] = {}
    for seed in sorted(seeds, key=lambda seed: (seed not in USUAL_SEEDS, seed)):
        wanted = USUAL_SEEDS.index(seed) if seed in USUAL_SEEDS else seed
        in_turn = [(wanted + step) % folds for step in range(folds)]
        assigned[seed] = min(in_turn, key=list(assigned.values()).count)
    return dict(sorted(assigned.items()))


def split_rows(train: FeatureSet, val: FeatureSet, fold: int | None) -> tuple[Array, Array]:
    """The rows that train and those that validate. With a `fold`, both are rows of `train`."""
    folds = train.examples.folds
    if fold is None:
        training, validation = np.arange(len(train.values)), np.arange(len(val.values))
    else:
        training, validation = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
    if not len(training) or not len(validation):
        raise InputError(
            f"There are {len(training)} training and {len(validation)} validation examples, "
            "and a probe needs some of each. Add images or groups, or lower probing.folds."
        )
    return training, validation
