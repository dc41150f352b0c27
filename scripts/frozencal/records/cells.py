"""A probe cell is one training job: a method's whole grid, scored on validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from frozencal.findings import Finding
from frozencal.records.heads import Head
from frozencal.records.recipe import FoldsOfSeeds

TRIAL_SCORES = ("accuracy", "balanced_accuracy", "ece", "nll", "brier")


@dataclass(frozen=True)
class Trial:
    """How one configuration fared."""

    params: Mapping[str, float]
    scores: Mapping[str, float]  # TRIAL_SCORES at the best epoch; NaN if it diverged
    epoch: int = 0  # the best; 0 if it diverged, and for a method without epochs
    epochs_run: int = 0
    diverged: bool = False
    peak_accuracy: float = 0.0  # the highest of any epoch


@dataclass(frozen=True, kw_only=True)
class Cell:
    """An objective has a cell for each seed. A converged head has one for all seeds and folds."""

    variant: str
    method: str
    folds_of_seeds: FoldsOfSeeds
    select_on: str
    val_class_counts: Sequence[int]
    trials: Sequence[Trial]
    epochs: int = 0  # the most that a configuration may run; 0 if unknown or there are none
    heads: Sequence[Head] = ()  # a converged head's best, by seed. Adam's are trained again
    warnings: Sequence[Finding] = ()
