"""The probing track in memory: cells, selection and fit, as the workflow's stages run them."""

from collections.abc import Mapping, Sequence
from itertools import product

from frozencal.heads.registry import Solver
from frozencal.probing.cell import sweep_cell
from frozencal.probing.converged import solve_cells
from frozencal.probing.fit import fit_selected
from frozencal.probing.methods import find_method
from frozencal.probing.selection import select_configurations
from frozencal.records.arrays import Array
from frozencal.records.features import FeatureSet
from frozencal.records.heads import Heads
from frozencal.records.recipe import FoldsOfSeeds, Grid, Recipe
from frozencal.records.selection import Selection
from frozencal.training.devices import pick_device
from frozencal.training.registry import Objective


def train_probes(
    train: FeatureSet,
    val: FeatureSet,
    *,
    methods: Sequence[str],
    folds_of_seeds: FoldsOfSeeds,
    variants: Sequence[str] = ("1L",),
    grids: Mapping[str, Grid] | None = None,
    recipe: Recipe | None = None,
    guard: str = "balanced_accuracy",
    zero_shot: Array | None = None,
    device: str = "auto",
    memory_mb: float = 2000,
) -> tuple[Heads, Selection]:
    """A head for each variant, method and seed. Under folds, `train` and `val` are one pool.

    An objective needs a grid, with its learning rates as "lr"; a head has a default one.
    """
    grids, recipe, place = grids or {}, recipe or Recipe(), pick_device(device)
    found = {name: find_method(name) for name in methods}
    objectives = {name: each for name, each in found.items() if isinstance(each, Objective)}
    solvers = {
        each: grids.get(name, {}) for name, each in found.items() if isinstance(each, Solver)
    }
    cells = [
        sweep_cell(
            train,
            val,
            objectives[name],
            variant=variant,
            seed=seed,
            fold=fold,
            grid=grids[name],
            recipe=recipe,
            device=place,
            memory_mb=memory_mb,
        )
        for variant, name, (seed, fold) in product(variants, objectives, folds_of_seeds.items())
    ]
    for variant in variants if solvers else []:
        cells += solve_cells(
            train,
            val,
            solvers,
            variant=variant,
            folds_of_seeds=folds_of_seeds,
            zero_shot=zero_shot,
            device=place,
            memory_mb=memory_mb,
        )
    selection = select_configurations(cells, guard)
    heads = fit_selected(
        train,
        val,
        selection,
        objectives,
        kept=[head for cell in cells for head in cell.heads],
        folds_of_seeds=folds_of_seeds,
        recipe=recipe,
        device=place,
        memory_mb=memory_mb,
    )
    return heads, selection
