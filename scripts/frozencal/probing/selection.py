"""Probe cells, and choosing each method's configuration from their validation scores."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from frozencal.arrays import Array, read_table, write_table
from frozencal.files import PathLike, from_plain, read_json, to_plain, write_json
from frozencal.findings import Finding, pack_findings, unpack_findings
from frozencal.heads import Head, Run
from frozencal.metrics import far_less_accurate
from frozencal.probing.recipe import FoldsOfSeeds

# A probe cell is one training job: a method's whole grid, scored on validation.

TRIAL_SCORES = ("accuracy", "balanced_accuracy", "ece", "nll", "brier")


@dataclass(frozen=True)
class Trial:
    """How one configuration fared."""

    params: Mapping[str, float]
    scores: Mapping[str, float]  # TRIAL_SCORES at the best epoch; NaN if it diverged
    epoch: int = 0  # the best; 0 if it diverged, and for a method without epochs
    epochs_run: int = 0
    diverged: bool = False
    peak_accuracy: float = 0.0  # the highest of any epoch


@dataclass(frozen=True, kw_only=True)
class Cell:
    """An objective has a cell for each seed. A converged head has one for all seeds and folds."""

    variant: str
    method: str
    folds_of_seeds: FoldsOfSeeds
    select_on: str
    val_class_counts: Sequence[int]
    trials: Sequence[Trial]
    epochs: int = 0  # the most that a configuration may run; 0 for a method without epochs
    heads: Sequence[Head] = ()  # a converged head's best, by seed. Adam's are trained again
    warnings: Sequence[Finding] = ()


# The file of a probe cell: a row for each configuration.

_COUNTERS = ("epoch", "epochs_run", "diverged", "peak_accuracy")


def write_cell(path: PathLike, cell: Cell) -> None:
    """Heads that the cell keeps go in the column `heads`, in the row of their configuration."""
    rows = [
        {
            "params": json.dumps(trial.params),
            **{name: getattr(trial, name) for name in _COUNTERS},
            **{f"val_{name}": trial.scores[name] for name in TRIAL_SCORES},
            "heads": [_packed(head) for head in cell.heads if head.run.params == trial.params],
        }
        for trial in cell.trials
    ]
    metadata = {
        "variant": cell.variant,
        "method": cell.method,
        "folds_of_seeds": list(cell.folds_of_seeds.items()),
        "select_on": cell.select_on,
        "val_class_counts": list(cell.val_class_counts),
        "epochs": cell.epochs,
        "warnings": pack_findings(cell.warnings),
    }
    write_table(path, "cell", pa.Table.from_pylist(rows), metadata)


def read_cell(path: PathLike) -> Cell:
    table, metadata = read_table(path, "cell")
    rows, counts = table.to_pylist(), metadata["val_class_counts"]
    trials = [
        Trial(
            json.loads(row["params"]),
            {name: row[f"val_{name}"] for name in TRIAL_SCORES},
            **{name: row[name] for name in _COUNTERS},
        )
        for row in rows
    ]
    return Cell(
        variant=metadata["variant"],
        method=metadata["method"],
        folds_of_seeds=dict(metadata["folds_of_seeds"]),
        select_on=metadata["select_on"],
        val_class_counts=counts,
        trials=trials,
        epochs=metadata["epochs"],
        heads=[_unpacked(each, len(counts), path) for row in rows for each in row["heads"]],
        warnings=unpack_findings(metadata["warnings"]),
    )


def _packed(head: Head) -> Sequence[bytes]:
    values = np.column_stack([head.weight, head.bias]).astype("<f4")
    return [json.dumps(to_plain(head.run)).encode(), values.tobytes()]


def _unpacked(packed: Sequence[bytes], classes: int, path: PathLike) -> Head:
    values = np.frombuffer(packed[1], "<f4").reshape(classes, -1)
    return Head(from_plain(Run, json.loads(packed[0]), path), values[:, :-1], values[:, -1])


# What a sweep found on validation, and the configurations chosen from it.


@dataclass(frozen=True)
class SweptConfiguration:
    """One point of a method's grid. Scores are means over seeds, and None if it diverged."""

    variant: str
    method: str
    params: str  # as JSON
    val_accuracy: float | None
    val_balanced_accuracy: float | None
    val_ece: float | None
    val_nll: float | None
    val_brier: float | None
    eligible: bool
    selected: bool
    at_edge: str  # the parameters whose chosen value is the smallest or largest tried
    select_on: str

    @property
    def criterion(self) -> float:
        """The score that selection minimises. An eligible configuration has one."""
        return float(getattr(self, f"val_{self.select_on}"))


@dataclass(frozen=True)
class Choice:
    variant: str
    method: str
    params: Mapping[str, float]
    epochs: Mapping[int, int]  # by seed
    val_ece: Mapping[int, float]  # by seed


@dataclass(frozen=True)
class Selection:
    choices: Sequence[Choice]
    warnings: Sequence[Finding]
    sweep: Sequence[SweptConfiguration]


def write_selection(path: PathLike, selection: Selection) -> None:
    write_json(path, "selection", to_plain(selection))


def read_selection(path: PathLike) -> Selection:
    return from_plain(Selection, read_json(path, "selection"), path)


# Guards keep selection from a model that has learned nothing, whose ECE can be the lowest.

_ONE_SIDED_5_PERCENT = 1.645
_CLEAR_LIKELIHOOD_RATIO = 20  # a model without signal reaches it at most one time in twenty


def apply_guard(
    guard: str, scores: Mapping[str, Array], class_counts: Array
) -> tuple[Array, float]:
    """Which configurations pass, and the accuracy that the guard asks for."""
    if guard == "none":
        return np.ones(len(scores["nll"]), bool), 0.0
    if guard == "twice_chance":
        least = 2 / len(class_counts)
        passes = scores["accuracy"] >= least - 1e-7  # scores may have been through float32
        return passes, least
    least, most = clearly_above_chance(class_counts), clearly_below_class_shares(class_counts)
    # A rare class may never be the likeliest answer, and still have good probabilities.
    passes = (scores["balanced_accuracy"] >= least) | (scores["nll"] <= most)
    return passes, least


def clearly_above_chance(class_counts: Array) -> float:
    """The balanced accuracy that guessing reaches one time in twenty, at most halfway to 1."""
    counts = class_counts[class_counts > 0]
    chance = 1 / max(len(counts), 2)
    error = np.sqrt((chance * (1 - chance) / counts).sum()) / len(counts)
    return float(min(chance + _ONE_SIDED_5_PERCENT * error, (chance + 1) / 2))


def clearly_below_class_shares(class_counts: Array) -> float:
    """The NLL that makes the labels 20 times likelier than always answering the class shares."""
    rows = class_counts.sum()
    shares = class_counts[class_counts > 0] / rows
    return float(-(shares @ np.log(shares)) - np.log(_CLEAR_LIKELIHOOD_RATIO) / rows)


# Choose each method's configuration from its cells' validation scores.

_LAST_EPOCHS = 0.25  # the share of the epochs that counts as the end of training


def select_configurations(cells: Iterable[Cell], guard: str) -> Selection:
    """Per variant and method, take the eligible configuration with the lowest mean over seeds."""
    by_method: dict[tuple[str, str], list[Cell]] = {}
    for cell in sorted(cells, key=lambda c: (c.variant, c.method, min(c.folds_of_seeds))):
        by_method.setdefault((cell.variant, cell.method), []).append(cell)
    sweeps = [_MethodSweep(seeds, guard) for seeds in by_method.values()]
    chosen = [each for each in sweeps if each.eligible.any()]

    warnings = [warning for each in sweeps for cell in each.cells for warning in cell.warnings]
    warnings += [
        Finding(
            "no_eligible_configuration",
            method=each.name,
            configurations=len(each.grid),
            guard=each.applied_guard,
            least=each.verdict[1],
        )
        for each in sweeps
        if not each.eligible.any()
    ]
    if overruled := [each.name for each in chosen if each.lowest_nll_was_dropped]:
        warnings.append(Finding("guard_dropped_lowest_nll", probes=overruled))
    if costly := [
        {
            "name": each.name,
            "accuracy": each.means["accuracy"][each.best],
            "peak_accuracy": each.peak_accuracy,
        }
        for each in chosen
        if each.inaccurate[each.best]
    ]:
        warnings.append(Finding("ece_kept_inaccurate", probes=costly))
    if unfinished := [each.name for each in chosen if each.was_still_improving]:
        warnings.append(Finding("still_improving", probes=unfinished))
    rows = [row for each in sweeps for row in each.rows()]
    return Selection([each.choice() for each in chosen], warnings, rows)


@dataclass(frozen=True)
class _MethodSweep:
    """The cells of one variant and method. Arrays have an entry for each configuration."""

    cells: Sequence[Cell]
    guard: str

    @property
    def name(self) -> str:
        return f"{self.cells[0].method} {self.cells[0].variant}"

    @cached_property
    def grid(self) -> list[Mapping[str, float]]:
        return [trial.params for trial in self.cells[0].trials]

    @cached_property
    def means(self) -> dict[str, Array]:
        return {
            name: np.array([[t.scores[name] for t in c.trials] for c in self.cells], float).mean(0)
            for name in TRIAL_SCORES
        }

    @cached_property
    def finished(self) -> Array:
        diverged = np.any([[trial.diverged for trial in cell.trials] for cell in self.cells], 0)
        finished: Array = np.isfinite(list(self.means.values())).all(axis=0) & ~diverged
        return finished

    @property
    def applied_guard(self) -> str:
        # A converged head is chosen by NLL, which a model that has learned nothing cannot win.
        is_exempt = self.cells[0].heads and self.guard == "balanced_accuracy"
        return "none" if is_exempt else self.guard

    @cached_property
    def verdict(self) -> tuple[Array, float]:
        # Seeds that share their validation rows add no evidence; other folds do.
        by_fold = {frozenset(c.folds_of_seeds.values()): c.val_class_counts for c in self.cells}
        return apply_guard(self.applied_guard, self.means, np.sum(list(by_fold.values()), axis=0))

    @cached_property
    def eligible(self) -> Array:
        eligible: Array = self.finished & self.verdict[0]
        if kept := self.cells[0].heads:  # a cell that keeps only its best has no second choice
            return eligible & eligible[self.grid.index(kept[0].run.params)]
        return eligible

    @cached_property
    def best(self) -> int:
        """argmin keeps the first of equals, and cells list their grid in sorted order."""
        allowed = self.eligible
        if self.guard != "twice_chance" and (allowed & ~self.inaccurate).any():
            allowed = allowed & ~self.inaccurate
        return int(np.where(allowed, self.means[self.cells[0].select_on], np.inf).argmin())

    @cached_property
    def peak_accuracy(self) -> float:
        """The highest that an eligible configuration had at any epoch."""
        peaks = np.mean([[trial.peak_accuracy for trial in cell.trials] for cell in self.cells], 0)
        return float(np.maximum(peaks, self.means["accuracy"])[self.eligible].max())

    @cached_property
    def inaccurate(self) -> Array:
        is_far: Array = far_less_accurate(self.means["accuracy"], self.peak_accuracy)
        return is_far & (self.cells[0].select_on == "ece")

    @property
    def lowest_nll_was_dropped(self) -> bool:
        return bool(self.means["nll"][self.finished].min() < self.means["nll"][self.eligible].min())

    @property
    def was_still_improving(self) -> bool:
        """At the highest rate, at least half of the seeds were best at the end of training."""
        epochs = self.cells[0].epochs
        if not epochs or self.grid[self.best]["lr"] < max(params["lr"] for params in self.grid):
            return False
        late = [cell.trials[self.best].epoch > epochs * (1 - _LAST_EPOCHS) for cell in self.cells]
        return 2 * sum(late) >= len(late)

    def choice(self) -> Choice:
        by_seed = {seed: c.trials[self.best] for c in self.cells for seed in c.folds_of_seeds}
        return Choice(
            self.cells[0].variant,
            self.cells[0].method,
            self.grid[self.best],
            epochs={seed: trial.epoch for seed, trial in by_seed.items()},
            val_ece={seed: trial.scores["ece"] for seed, trial in by_seed.items()},
        )

    def rows(self) -> Iterable[SweptConfiguration]:
        for index, params in enumerate(self.grid):
            selected = bool(self.eligible[index] and index == self.best)
            scores: dict[str, Any] = {
                f"val_{name}": float(means[index]) if self.finished[index] else None
                for name, means in self.means.items()
            }
            yield SweptConfiguration(
                variant=self.cells[0].variant,
                method=self.cells[0].method,
                params=json.dumps(params),
                **scores,
                eligible=bool(self.eligible[index]),
                selected=selected,
                at_edge=self._at_edge() if selected else "",
                select_on=self.cells[0].select_on,
            )

    def _at_edge(self) -> str:
        """The swept parameters whose chosen value is the smallest or largest tried."""
        chosen = self.grid[self.best]
        tried = {name: sorted({params[name] for params in self.grid}) for name in chosen}
        return ", ".join(
            name
            for name, values in tried.items()
            if len(values) > 1 and chosen[name] in (values[0], values[-1])
            if not (self.cells[0].heads and values == [0, 1])  # a head's switch has no edge
        )
