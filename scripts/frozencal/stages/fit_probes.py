"""Retrain the objectives' chosen configurations, and gather all the chosen heads in one file."""

from collections.abc import Sequence

from frozencal.devices import pick_device
from frozencal.features import read_features
from frozencal.heads import write_heads
from frozencal.probing.objectives import load_objective
from frozencal.probing.recipe import FoldsOfSeeds, Recipe
from frozencal.probing.selection import read_cell, read_selection
from frozencal.probing.training import fit_selected


def run(
    output: str,
    *,
    train: str,
    val: str,
    selection: str,
    objectives: dict[str, str | None],
    converged_cells: Sequence[str] = (),
    folds_of_seeds: FoldsOfSeeds,
    recipe: Recipe,
    device: str = "auto",
    tf32: bool = False,
    memory_mb: float = 2000,
) -> None:
    """`objectives` gives the user's file of each objective, or None for a built-in one."""
    place = pick_device(device, tf32)
    trained = fit_selected(
        read_features(train),
        read_features(val),
        read_selection(selection),
        {name: load_objective(name, plugin) for name, plugin in objectives.items()},
        kept=[head for path in converged_cells for head in read_cell(path).heads],
        folds_of_seeds=folds_of_seeds,
        recipe=recipe,
        device=place,
        memory_mb=memory_mb,
    )
    write_heads(output, trained)
    print(f"{len(trained.heads)} heads, on {place}")
