"""Choose each method's configuration from its cells' validation scores."""

import json
from collections.abc import Sequence

import numpy as np

from frozencal.records.arrays import Array
from frozencal.storage.files import PathLike, Record, write_json
from frozencal.storage.tables import read_table

SWEEP_SCORES = ("val_accuracy", "val_balanced_accuracy", "val_ece", "val_nll", "val_brier")
_ONE_SIDED_5_PERCENT = 1.645


def select(cells: Sequence[PathLike], output: PathLike, *, guard: str) -> None:
    """Per variant and method, take the eligible configuration with the lowest mean over seeds."""
    by_method: dict[tuple[str, str], list[Record]] = {}
    for path in cells:
        table, metadata = read_table(path, "cell")
        cell = metadata | table.to_pydict()
        by_method.setdefault((cell["variant"], cell["method"]), []).append(cell)

    choices, sweep, warnings, overruled = [], [], [], []
    for (variant, method), seeds in sorted(by_method.items()):
        seeds.sort(key=lambda cell: cell["seed"])
        rows, requirement = _configurations(seeds, guard)
        sweep += rows
        eligible = [index for index, row in enumerate(rows) if row["eligible"]]
        if not eligible:
            warnings.append(
                f"{method} {variant} has no result: each of its {len(rows)} configurations "
                f"diverged or lacked {requirement}."
            )
            continue
        # min() keeps the first of equals, and cells list their grid in sorted order.
        best = min(eligible, key=lambda index: rows[index]["val_" + rows[index]["select_on"]])
        rows[best] |= {"selected": True, "at_edge": _at_edge(rows, best)}
        lowest_nll = min(row["val_nll"] for row in rows if row["val_nll"] is not None)
        if lowest_nll < min(rows[index]["val_nll"] for index in eligible):
            overruled.append(f"{method} {variant}")
        choices.append(
            {
                "variant": variant,
                "method": method,
                "params": json.loads(rows[best]["params"]),
                "epochs": {str(cell["seed"]): cell["epoch"][best] for cell in seeds},
                "val_ece": {str(cell["seed"]): cell["val_ece"][best] for cell in seeds},
            }
        )
    if overruled:
        warnings.append(
            f"The guard dropped the configuration with the lowest NLL of {', '.join(overruled)}, "
            "whose answers were near chance. With a rare class and a weak signal, its "
            "probabilities may still be the better ones."
        )
    write_json(output, "selection", {"choices": choices, "warnings": warnings, "sweep": sweep})


def _configurations(seeds: Sequence[Record], guard: str) -> tuple[list[Record], str]:
    """A row for each configuration of one variant and method, and what the guard asks in words."""
    first = seeds[0]
    means = {name: np.array([cell[name] for cell in seeds], float).mean(0) for name in SWEEP_SCORES}
    finite = np.isfinite(list(means.values())).all(axis=0)
    finished = finite & ~np.any([cell["diverged"] for cell in seeds], axis=0)
    passes, requirement = _guard(guard, means, seeds)
    rows = [
        {
            "variant": first["variant"],
            "method": first["method"],
            "params": params,
            **{name: float(means[name][index]) if finished[index] else None for name in means},
            "eligible": bool(finished[index] and passes[index]),
            "selected": False,
            "at_edge": "",
            "select_on": first["select_on"],
        }
        for index, params in enumerate(first["params"])
    ]
    return rows, requirement


def _guard(guard: str, means: dict[str, Array], seeds: Sequence[Record]) -> tuple[Array, str]:
    if guard == "twice_chance":
        least = 2 / seeds[0]["classes"]
        passes = means["val_accuracy"] >= least - 1e-7  # scores may have been through float32
        return passes, f"a validation accuracy of {least:.1%} (twice chance)"
    # Seeds that share their validation rows add no evidence; other folds do.
    counts = np.sum(list({cell["fold"]: cell["val_class_counts"] for cell in seeds}.values()), 0)
    least = clearly_above_chance(counts)
    passes = means["val_balanced_accuracy"] >= least
    return passes, f"a balanced validation accuracy of {least:.1%} (clearly above chance)"


def clearly_above_chance(class_counts: Array) -> float:
    """The balanced accuracy that guessing reaches one time in twenty, at most halfway to 1."""
    counts = class_counts[class_counts > 0]
    chance = 1 / max(len(counts), 2)
    error = np.sqrt((chance * (1 - chance) / counts).sum()) / len(counts)
    return float(min(chance + _ONE_SIDED_5_PERCENT * error, (chance + 1) / 2))


def _at_edge(rows: Sequence[Record], best: int) -> str:
    """The swept parameters whose chosen value is the smallest or largest tried."""
    grid = [json.loads(row["params"]) for row in rows]
    tried = {name: sorted({params[name] for params in grid}) for name in grid[best]}
    return ", ".join(
        name
        for name, values in tried.items()
        if len(values) > 1 and grid[best][name] in (values[0], values[-1])
    )
