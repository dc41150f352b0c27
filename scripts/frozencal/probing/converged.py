"""The cells of converged heads. Each covers every seed and fold, and keeps its best head."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from frozencal.errors import InputError
from frozencal.findings import as_finding
from frozencal.heads.registry import Solver
from frozencal.heads.rows import ROWS_AT_ONCE, CentredBatches, TrainingRows
from frozencal.heads.search import HeldOutSplit, Search, best_of
from frozencal.probing.folds import split_rows
from frozencal.records.arrays import Array
from frozencal.records.cells import Cell
from frozencal.records.features import FeatureSet
from frozencal.records.heads import Head, Run
from frozencal.records.recipe import FoldsOfSeeds, Grid
from frozencal.training.cpu import tuned_cpu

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
