"""Train one method's whole grid, and write its validation scores."""

from dataclasses import replace

from frozencal.devices import pick_device
from frozencal.features import read_features
from frozencal.heads import Heads, read_heads
from frozencal.probing.recipe import FoldsOfSeeds, Grid, Recipe
from frozencal.probing.search import Solver
from frozencal.probing.selection import write_cell
from frozencal.probing.training import find_method, solve_cells, sweep_cell


def run(
    output: str,
    *,
    train: str,
    val: str,
    variant: str,
    method: str,
    folds_of_seeds: FoldsOfSeeds,
    grid: Grid,
    recipe: Recipe | None = None,
    zero_shot: str | None = None,
    plugin: str | None = None,
    device: str = "auto",
    tf32: bool = False,
    memory_mb: float = 2000,
) -> None:
    """`recipe` is for an objective, and `zero_shot`, a heads file, for a head that mixes."""
    place, found = pick_device(device, tf32), find_method(method, plugin)
    sets = read_features(train), read_features(val)
    if isinstance(found, Solver):
        from_names = read_heads(zero_shot) if zero_shot else Heads([], [])
        (cell,) = solve_cells(
            *sets,
            {found: grid},
            variant=variant,
            folds_of_seeds=folds_of_seeds,
            zero_shot=from_names.heads[0].weight if from_names.heads else None,
            device=place,
            memory_mb=memory_mb,
        )
        cell = replace(cell, warnings=[*cell.warnings, *from_names.warnings])
    else:
        ((seed, fold),) = folds_of_seeds.items()
        cell = sweep_cell(
            *sets,
            found,
            variant=variant,
            seed=seed,
            fold=fold,
            grid=grid,
            recipe=recipe or Recipe(),
            device=place,
            memory_mb=memory_mb,
        )
    write_cell(output, cell)
    print(
        f"{len(cell.trials)} configurations, {sum(t.epochs_run for t in cell.trials)} epochs in "
        f"all, {sum(t.diverged for t in cell.trials)} diverged, on {place}"
    )
