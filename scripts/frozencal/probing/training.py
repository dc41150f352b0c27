"""Training probes: a cell for each method, and then the heads that selection chose."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import torch

from frozencal.arrays import Array
from frozencal.devices import pick_device, repeatable, tuned_cpu
from frozencal.errors import InputError, did_you_mean
from frozencal.features import FeatureSet
from frozencal.files import PathLike, require_unchanged
from frozencal.findings import Finding, as_finding
from frozencal.heads import Head, Heads, Run
from frozencal.probing.objectives import OBJECTIVES, Objective
from frozencal.probing.recipe import FoldsOfSeeds, Grid, Recipe, grid_points, split_rows
from frozencal.probing.rows import ROWS_AT_ONCE, CentredBatches, TrainingRows
from frozencal.probing.search import HEADS, HeldOutSplit, Search, Solver, best_of
from frozencal.probing.selection import Cell, Choice, Selection, select_configurations
from frozencal.probing.sweep import Configuration, make_problem, retrain, sweep
from frozencal.registry import run_plugin


def find_method(name: str, plugin: PathLike | None = None) -> Objective | Solver:
    """The one in a user's file; without a file, a built-in one or one that has been imported."""
    if plugin:
        members = run_plugin(plugin).items()
        require_unchanged(plugin)
        found = {key: each for key, each in members if isinstance(each, Objective | Solver)}
    else:
        found = {**HEADS, **OBJECTIVES}
    if name not in found:
        raise InputError(
            f'{plugin or "frozencal"} has no objective or head "{name}"'
            f"{did_you_mean(name, found)}. Each is a top-level function marked with @objective "
            "or @head."
        )
    return found[name]


# Training a probe cell: one objective's whole grid on one set of features, for one seed.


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


# The cells of converged heads. Each covers every seed and fold, and keeps its best head.

# Beyond this many, a sample of the held-out rows is scored. It is ample to choose a few numbers.
MOST_HELD_OUT_LOGITS = 2**24


@tuned_cpu()
def solve_cells(
    train: FeatureSet,
    val: FeatureSet,
    grids: Mapping[Solver, Grid],
    *,
    variant: str,
    folds_of_seeds: FoldsOfSeeds,
    zero_shot: Array | None = None,
    device: torch.device,
    memory_mb: float = 2000,
) -> list[Cell]:
    """`grids` gives each head's changes to its default grid.

    `zero_shot` is [classes, final width]: it turns unit-length features into zero-shot logits.
    """
    folds = sorted(set(folds_of_seeds.values()), key=str)  # seeds change nothing but the fold
    values, classes = train.variant(variant), len(train.examples.classes)
    # Each fold's centred rows are kept on the device if all fit in half of the budget.
    keep = (
        len(folds) * (values.nbytes + val.values.nbytes * (None in folds)) < memory_mb * 2**20 / 2
    )
    most_held_out = max(1, MOST_HELD_OUT_LOGITS // (classes * len(folds)))
    splits = [_split(train, val, variant, fold, most_held_out, device, keep) for fold in folds]
    splits = _without_unknown_classes(splits)
    weight = None if zero_shot is None else _on_stored_features(zero_shot, train, values.shape[1])
    search = Search(splits, classes, weight)

    cells = []
    for solver, changes in grids.items():
        lines = search.lines(solver, changes)
        best = best_of([line.best for line in lines])
        maps = dict(zip(folds, search.affine_maps(best), strict=True))
        run = partial(Run, method=solver.name, variant=variant, params=best.trial.params)
        heads = [
            Head(run(seed=seed, fold=fold), *maps[fold]) for seed, fold in folds_of_seeds.items()
        ]
        warnings = sorted(
            {as_finding(each) for split in splits for each in split.training.warnings}, key=repr
        )
        cells.append(
            Cell(
                variant=variant,
                method=solver.name,
                folds_of_seeds=folds_of_seeds,
                select_on="nll",
                val_class_counts=search.labels.bincount(minlength=classes).tolist(),
                trials=[trial for line in lines for trial in line.trials],
                heads=[] if best.trial.diverged else heads,
                warnings=warnings,
            )
        )
    return cells


def _split(
    train: FeatureSet,
    val: FeatureSet,
    variant: str,
    fold: int | None,
    most_held_out: int,
    device: torch.device,
    keep: bool,
) -> HeldOutSplit:
    train_rows, val_rows = split_rows(train, val, fold)
    source = val if fold is None else train
    if len(val_rows) > most_held_out:
        val_rows = np.sort(np.random.default_rng(0).choice(val_rows, most_held_out, replace=False))
    training = TrainingRows(train.variant(variant), train.examples.labels, train_rows, device, keep)
    held_out = CentredBatches(source.variant(variant), val_rows, training.mean, device, keep)
    return HeldOutSplit(training, held_out, source.examples.labels[val_rows])


def _without_unknown_classes(splits: list[HeldOutSplit]) -> list[HeldOutSplit]:
    """Held-out rows of a class that the head never saw would reward only bluntness."""
    known = [np.isin(each.held_out_labels, each.training.present) for each in splits]
    if not any(rows.any() for rows in known):
        return splits
    return [
        HeldOutSplit(
            each.training,
            replace(each.held_out, rows=each.held_out.rows[rows]),
            each.held_out_labels[rows],
        )
        for each, rows in zip(splits, known, strict=True)
    ]


def _on_stored_features(zero_shot: Array, train: FeatureSet, width: int) -> Array:
    """A head is affine, so the features' mean length stands in for each row's own.

    That changes no zero-shot answer, and is exact for features that are stored at unit length.
    """
    expected = (len(train.examples.classes), train.final_width)
    if zero_shot.shape != expected or not np.isfinite(zero_shot).all():
        raise InputError(
            f"zero_shot must hold finite numbers in the shape {expected}: a row for each class "
            f"and a column for each feature. Its shape is {zero_shot.shape}."
        )
    length = np.linalg.norm(train.variant("1L")[:ROWS_AT_ONCE], axis=1).mean() or 1.0
    return np.pad(zero_shot / length, [(0, 0), (0, width - train.final_width)])


# The heads of the selected configurations.

ECE_TOLERANCE = 1e-3


def fit_selected(
    train: FeatureSet,
    val: FeatureSet,
    selection: Selection,
    objectives: Mapping[str, Objective],
    *,
    kept: Sequence[Head] = (),
    folds_of_seeds: FoldsOfSeeds,
    recipe: Recipe,
    device: torch.device,
    memory_mb: float = 2000,
) -> Heads:
    """Train each objective's choice again, for each seed, to its recorded epoch.

    The other choices are converged heads, which their cells have `kept`.
    """
    chosen = {(choice.variant, choice.method) for choice in selection.choices}
    heads = [head for head in kept if (head.run.variant, head.run.method) in chosen]
    warnings = list(selection.warnings)
    # Methods with the same variant and seed see the same batches, so they share a stack.
    stacks: dict[tuple[str, int], list[Choice]] = {}
    for choice in selection.choices:
        for seed in choice.epochs if choice.method in objectives else []:
            stacks.setdefault((choice.variant, seed), []).append(choice)

    for (variant, seed), members in stacks.items():
        fold = folds_of_seeds[seed]
        problem = make_problem(
            train, val, variant=variant, seed=seed, recipe=recipe, fold=fold, device=device
        )
        configurations = [Configuration(objectives[c.method], c.params) for c in members]
        trained = retrain(problem, configurations, [c.epochs[seed] for c in members], memory_mb)
        del problem  # frees the device for the next one's features
        for choice, (weights, scores) in zip(members, trained, strict=True):
            run = Run(
                variant=variant,
                method=choice.method,
                seed=seed,
                fold=fold,
                params=choice.params,
                epoch=choice.epochs[seed],
            )
            warnings += _drift(run, choice.val_ece[seed], scores["ece"])
            if not np.isnan(scores["ece"]):
                heads.append(Head(run, weights[:, :-1], weights[:, -1]))
    heads.sort(key=lambda head: (head.run.variant, head.run.method, head.run.seed))
    return Heads(heads, train.examples.classes, warnings)


def _drift(run: Run, swept: float, retrained: float) -> list[Finding]:
    which = {"method": run.method, "variant": run.variant, "seed": run.seed}
    if np.isnan(retrained):
        return [Finding("retraining_diverged", **which)]
    if abs(retrained - swept) <= ECE_TOLERANCE:
        return []
    return [Finding("retraining_differs", **which, swept=swept, retrained=retrained)]


# The probing track in memory: cells, selection and fit, as the workflow's stages run them.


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
    grids, recipe = grids or {}, recipe or Recipe()
    found = {name: find_method(name) for name in methods}
    objectives = {name: each for name, each in found.items() if isinstance(each, Objective)}
    solvers = {
        each: grids.get(name, {}) for name, each in found.items() if isinstance(each, Solver)
    }
    with repeatable(pick_device(device)) as place:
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
