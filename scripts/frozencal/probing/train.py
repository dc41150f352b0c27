"""The probing track in memory: cells, selection and fit, as the workflow's stages run them."""

from collections.abc import Mapping, Sequence
from itertools import product

from frozencal.probing.cell import sweep_cell
from frozencal.probing.fit import fit_selected
from frozencal.probing.selection import select_configurations
from frozencal.records.arrays import Array
from frozencal.records.features import FeatureSet
from frozencal.records.heads import Heads
from frozencal.records.recipe import FoldsOfSeeds, Grid, Recipe
from frozencal.records.selection import Selection
from frozencal.training.devices import pick_device
from frozencal.training.registry import load_objective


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
    """A head for each variant, method and seed. Under folds, `train` and `val` are one pool."""
    grids, recipe, place = grids or {}, recipe or Recipe(), pick_device(device)
    objectives = {name: load_objective(name) for name in methods}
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
    selection = select_configurations(cells, guard)
    heads = fit_selected(
        train,
        val,
        selection,
        objectives,
        folds_of_seeds=folds_of_seeds,
        recipe=recipe,
        device=place,
        memory_mb=memory_mb,
    )
    return heads, selection
