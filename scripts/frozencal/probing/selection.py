"""Choose each method's configuration from its cells' validation scores."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from frozencal.findings import Finding
from frozencal.metrics.criterion import far_less_accurate
from frozencal.probing.guards import apply_guard
from frozencal.records.arrays import Array
from frozencal.records.cells import TRIAL_SCORES, Cell
from frozencal.records.selection import Choice, Selection, SweptConfiguration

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
