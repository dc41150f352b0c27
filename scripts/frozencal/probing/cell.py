"""Training a probe cell: one objective's whole grid on one set of features, for one seed."""

import torch

from frozencal.probing.problem import make_problem
from frozencal.probing.stack import Configuration
from frozencal.probing.sweep import sweep
from frozencal.records.cells import Cell
from frozencal.records.features import FeatureSet
from frozencal.records.recipe import Grid, Recipe
from frozencal.training.grids import grid_points
from frozencal.training.registry import Objective


def sweep_cell(
    train: FeatureSet,
    val: FeatureSet,
    objective: Objective,
    *,
    variant: str,
    seed: int,
    fold: int | None,
    grid: Grid,
    recipe: Recipe,
    device: torch.device,
    memory_mb: float = 2000,
) -> Cell:
    """Score each configuration of `grid` on validation. No head is kept."""
    problem = make_problem(
        train, val, variant=variant, seed=seed, recipe=recipe, fold=fold, device=device
    )
    configurations = [Configuration(objective, params) for params in grid_points(grid)]
    return Cell(
        variant=variant,
        method=objective.name,
        folds_of_seeds={seed: fold},
        select_on=problem.select_on,
        val_class_counts=problem.val_labels.bincount(minlength=len(problem.start)).tolist(),
        trials=sweep(problem, configurations, memory_mb),
        epochs=recipe.epochs,
    )
