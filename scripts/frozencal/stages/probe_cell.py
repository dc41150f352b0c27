"""Train one method's whole grid, and write its validation scores."""

from frozencal.probing.cell import sweep_cell
from frozencal.records.recipe import FoldsOfSeeds, Grid, Recipe
from frozencal.storage.cells import write_cell
from frozencal.storage.features import read_features
from frozencal.training.devices import pick_device
from frozencal.training.registry import load_objective


def run(
    output: str,
    *,
    train: str,
    val: str,
    variant: str,
    method: str,
    folds_of_seeds: FoldsOfSeeds,
    grid: Grid,
    recipe: Recipe,
    plugin: str | None = None,
    device: str = "auto",
    memory_mb: float = 2000,
) -> None:
    place = pick_device(device)
    ((seed, fold),) = folds_of_seeds.items()
    cell = sweep_cell(
        read_features(train),
        read_features(val),
        load_objective(method, plugin),
        variant=variant,
        seed=seed,
        fold=fold,
        grid=grid,
        recipe=recipe,
        device=place,
        memory_mb=memory_mb,
    )
    write_cell(output, cell)
    print(
        f"{len(cell.trials)} configurations, {sum(t.epochs_run for t in cell.trials)} epochs in "
        f"all, {sum(t.diverged for t in cell.trials)} diverged, on {place}"
    )
