"""What probes are trained with: Adam's recipe, the grids and the folds."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from frozencal.arrays import Array
from frozencal.errors import InputError
from frozencal.features import FeatureSet

Conditioning = Literal["raw", "standardize", "whiten"]
Grid = Mapping[str, list[float]]  # the values to try, by parameter
FoldsOfSeeds = Mapping[int, int | None]  # the fold that each seed holds out; None without folds


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What all the configurations of a sweep share. config/README.md explains each field."""

    epochs: int = 25
    batch_size: int | Literal["auto"] = "auto"
    patience: int = 5
    weight_decay: float = 1e-4
    select_on: str = "auto"
    guard_accuracy: bool = True  # ECE keeps no epoch that is far less accurate than another
    conditioning: Conditioning = "raw"
    precision: str = "float32"
    detach_weights: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)  # objectives' keyword-only arguments


def grid_points(grid: Grid) -> list[dict[str, float]]:
    """Every combination of the grid's values, with the keys in sorted order."""
    keys = sorted(grid)
    combinations = itertools.product(*(grid[key] for key in keys))
    return [dict(zip(keys, values, strict=True)) for values in combinations]


# Which fold each seed holds out, and which rows that leaves to train on.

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
