"""A probe cell: one method's whole grid on one set of features, for one seed."""

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from frozencal.probing.problem import load_problem
from frozencal.probing.stack import Configuration
from frozencal.probing.sweep import sweep
from frozencal.storage.files import PathLike
from frozencal.storage.tables import write_table
from frozencal.training.devices import pick_device
from frozencal.training.registry import load_objective
from frozencal.training.scores import SCORES


def run_cell(
    train: PathLike,
    val: PathLike,
    output: PathLike,
    *,
    variant: str,
    method: str,
    seed: int,
    grid: Mapping[str, Sequence[float]],
    recipe: Mapping[str, Any],
    fold: int | None = None,
    objective_file: PathLike | None = None,
    device: str = "auto",
    memory_mb: float = 2000,
) -> None:
    """Write a row of validation scores for each configuration of `grid`. No head is kept."""
    objective = load_objective(method, objective_file)
    problem = load_problem(
        train, val, variant=variant, seed=seed, recipe=recipe, fold=fold, device=pick_device(device)
    )
    points = grid_points(grid)
    outcomes = sweep(problem, [Configuration(objective, params) for params in points], memory_mb)
    diverged = [outcome.diverged for outcome in outcomes]
    columns = {
        "params": _texts([json.dumps(params) for params in points]),
        "epoch": _numbers([outcome.epoch for outcome in outcomes]),
        "epochs_run": _numbers([outcome.epochs_run for outcome in outcomes]),
        "diverged": _flags(diverged),
        **{f"val_{name}": _numbers([each.scores[name] for each in outcomes]) for name in SCORES},
    }
    classes = len(problem.start)
    metadata = {
        "variant": variant,
        "method": method,
        "seed": seed,
        "fold": fold,
        "select_on": problem.recipe["select_on"],
        "classes": classes,
        "val_class_counts": problem.val_labels.bincount(minlength=classes).tolist(),
    }
    table = pa.Table.from_arrays(list(columns.values()), names=list(columns))
    write_table(output, "cell", table, metadata)
    print(
        f"{len(points)} configurations, {sum(each.epochs_run for each in outcomes)} epochs in all, "
        f"{sum(diverged)} diverged, on {problem.start.device}"
    )


def grid_points(grid: Mapping[str, Sequence[float]]) -> list[dict[str, float]]:
    """Every combination of the grid's values, with the keys in sorted order."""
    keys = sorted(grid)
    combinations = itertools.product(*(grid[key] for key in keys))
    return [dict(zip(keys, values, strict=True)) for values in combinations]


# Columns are built from buffers because pa.array imports pandas, which every cell would pay for.


def _numbers(values: Sequence[float]) -> pa.Array:
    array = np.asarray(values)
    return _column(pa.from_numpy_dtype(array.dtype), len(values), array)


def _flags(values: Sequence[bool]) -> pa.Array:
    return _column(pa.bool_(), len(values), np.packbits(values, bitorder="little"))


def _texts(values: Sequence[str]) -> pa.Array:
    encoded = [value.encode() for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return _column(pa.string(), len(values), offsets, b"".join(encoded))


def _column(kind: pa.DataType, length: int, *buffers: object) -> pa.Array:
    return pa.Array.from_buffers(kind, length, [None, *map(pa.py_buffer, buffers)])
