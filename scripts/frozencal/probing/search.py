"""Converged heads: the decorator that declares one, and the search of its grid on every fold."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, update_wrapper
from typing import Any, NamedTuple, overload

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from frozencal.arrays import Array
from frozencal.devices import is_out_of_memory
from frozencal.errors import InputError
from frozencal.probing.logits import (
    balancing_weights,
    finish_scores,
    overwrite_with_residuals,
    score_sums,
)
from frozencal.probing.recipe import Grid, grid_points
from frozencal.probing.rows import ROWS_AT_ONCE, CentredBatches, TrainingRows
from frozencal.probing.selection import TRIAL_SCORES, Trial
from frozencal.registry import Registry, Role, failure_in

# Declaring heads, finding them by name, and calling them with checks.


class Solver:
    """The function of a `@head`, with its default grid."""

    def __init__(
        self, function: Callable[..., Any], grid: Grid, stop_early: bool, mixes: bool
    ) -> None:
        update_wrapper(self, function)
        self.function, self.grid, self.stop_early, self.mixes = function, grid, stop_early, mixes
        self.name, self.file = function.__name__, function.__code__.co_filename
        # By config key: a key that Python reserves, such as lambda, is spelt lambda_ in code.
        names = list(inspect.signature(function).parameters)[1:]
        self.parameters = {name.removesuffix("_"): name for name in names}
        HEADS.add(self.name, self)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        """Call the bare function, so that one head can build on another."""
        return self.function(*arguments, **named)

    def whole_grid(self, changes: Grid) -> Grid:
        """The default grid with `changes`, in the order of the function's parameters."""
        grid = {**self.grid, **changes}
        if grid.keys() != self.parameters.keys():
            raise self._error(
                f"takes the parameters {sorted(self.parameters)}, but its grid gives "
                f"{sorted(grid)}. Make the two agree"
            )
        return {key: sorted(set(map(float, grid[key]))) for key in self.parameters}

    def solve(self, rows: TrainingRows, params: Mapping[str, float]) -> tuple[Tensor, Tensor]:
        """The weight and the bias, beside the rows on their device."""
        try:
            found = self.function(rows, **{self.parameters[key]: params[key] for key in params})
        except Exception as error:
            if isinstance(error, InputError) or is_out_of_memory(error):
                raise
            raise failure_in(self.file, f"head {self.name} failed", error) from error
        like = rows.class_means
        expected = [tuple(like.shape), (len(like),)]
        parts = found if isinstance(found, tuple | list) else [found]
        shapes = [tuple(part.shape) if hasattr(part, "shape") else part for part in parts]
        if shapes != expected:
            raise self._error(
                f"must return a weight and a bias of the shapes {expected}, but returned {shapes}"
            )
        weight, bias = (torch.as_tensor(part).detach().to(like) for part in parts)
        return weight, bias

    def _error(self, problem: str) -> InputError:
        line = self.function.__code__.co_firstlineno
        return InputError(f"{self.file}, line {line}: head {self.name} {problem}.")


HEADS: Registry[Solver] = Registry("head")


@overload
def head(function: Callable[..., Any]) -> Solver: ...
@overload
def head(
    *,
    title: str = "",
    role: Role = "converged",
    caveat: str = "",
    grid: Grid | None = None,
    stop_early: bool = False,
    mixes: bool = False,
) -> Callable[[Callable[..., Any]], Solver]: ...
def head(
    function: Callable[..., Any] | None = None,
    *,
    title: str = "",
    role: Role = "converged",
    caveat: str = "",
    grid: Grid | None = None,
    stop_early: bool = False,
    mixes: bool = False,
) -> Solver | Callable[[Callable[..., Any]], Solver]:
    """Declare `function(rows, <parameters>)`, which returns a weight and a bias.

    `grid` gives each parameter's default values. The last parameter's are tried in rising order;
    with `stop_early`, only while validation NLL falls. A head that `mixes` others is
    `function(search)`, and returns a `Solution`. `title`, `role` and `caveat` are read from the
    source: see `frozencal.registry`.
    """
    declare = partial(Solver, grid=grid or {}, stop_early=stop_early, mixes=mixes)
    return declare if function is None else declare(function)


# How much of each head's evidence to take. For one head, that is an inverse temperature.

# Without an error on validation, NLL falls for ever as the amounts grow. So labels are smoothed
# by this many rows in all, which matters only where there are a handful of errors.
_DOUBTED_ROWS = 0.4
_USUAL_SPREAD = 3.0  # of a good head's logits over the classes


class HeldOutBatch(NamedTuple):
    """With many classes, all rows at once would fit no cache, and need fresh pages on each pass."""

    evidence: Sequence[Tensor]  # each [classes, rows], which sums to 0 over the classes
    prior: Tensor  # [classes, rows]
    labels: Tensor

    def logits(self, amounts: Array) -> Tensor:
        return mixed(amounts, self.evidence, self.prior)


@torch.inference_mode()
def best_amounts(batches: Sequence[HeldOutBatch]) -> Array:
    """The amounts, none below 0, for which prior + sum of amount * evidence has the lowest NLL."""

    def total(of_batch: Callable[[HeldOutBatch], list[Tensor]]) -> Array:
        sums = torch.stack([torch.stack(of_batch(batch)) for batch in batches])
        totals: Array = sums.cpu().numpy().sum(0, dtype=np.float64)
        return totals

    rows, classes = sum(len(batch.labels) for batch in batches), len(batches[0].prior)
    squares = total(lambda batch: [each.flatten() @ each.flatten() for each in batch.evidence])
    spreads = np.sqrt(squares / (rows * classes))
    units = np.divide(_USUAL_SPREAD, spreads, out=np.zeros_like(spreads), where=spreads > 0)
    # Smoothing takes from the true class what it adds to all, which evidence does not feel.
    for_truth = total(lambda b: [each.gather(0, b.labels[None]).sum() for each in b.evidence])
    smoothing = for_truth * _DOUBTED_ROWS / (rows + 2)

    def nll_and_slopes(amounts: Array, batch: HeldOutBatch) -> list[Tensor]:
        residuals = batch.logits(amounts)
        nll = overwrite_with_residuals(residuals, batch.labels)
        return [nll, *(residuals.flatten() @ each.flatten() for each in batch.evidence)]

    def loss_and_gradient(in_units: Array) -> tuple[float, Array]:
        amounts = in_units * units
        sums = total(partial(nll_and_slopes, amounts))
        return float(sums[0] + smoothing @ amounts), (sums[1:] + smoothing) * units

    start, bounds = np.full(len(units), 1 / len(units)), [(0, None)] * len(units)
    found = minimize(loss_and_gradient, start, jac=True, bounds=bounds, options={"ftol": 1e-5})
    amounts: Array = found.x * units
    return amounts


def mixed(amounts: Array, parts: Sequence[Tensor], start: Tensor) -> Tensor:
    total = torch.add(start, parts[0], alpha=float(amounts[0]))
    for amount, part in zip(amounts[1:].tolist(), parts[1:], strict=True):
        total.add_(part, alpha=amount)
    return total


# Trying a head's grid on every fold, and scoring it on the held-out rows of all folds as one.
#
# A head's logits are taken apart into the log of the class shares and the rest, its evidence. Only
# the evidence is scaled, so a temperature never distorts how rare a class is.

_ROWS_OF_ABSENT_CLASS = 0.5
# A search that stops early goes on while the summed NLL falls by this share and by this much.
_LEAST_SHARE, _LEAST_GAIN = 0.005, 0.5


@dataclass(frozen=True)
class HeldOutSplit:
    training: TrainingRows
    held_out: CentredBatches  # on the training rows' mean
    held_out_labels: Array


@dataclass(frozen=True)
class Solution:
    """One configuration on every split."""

    trial: Trial
    evidence: Tensor  # [splits, classes, width + 1]: weights on centred features, then the bias


@dataclass(frozen=True)
class Line:
    """The configurations that differ only in the last parameter."""

    trials: Sequence[Trial]
    best: Solution


class Search:
    """It remembers each line, so that a blend reuses what its members have found."""

    def __init__(
        self, splits: Sequence[HeldOutSplit], classes: int, zero_shot: Array | None
    ) -> None:
        """`zero_shot` is a weight [classes, width] on the features as they are stored."""
        self.splits, self.classes, self.zero_shot = splits, classes, zero_shot
        self.labels = torch.from_numpy(np.concatenate([each.held_out_labels for each in splits]))
        self._log_shares = torch.stack([self._log_shares_of(each.training) for each in splits])
        self._balance = balancing_weights(self.labels).to(self._log_shares.dtype)
        self._balance = self._balance.to(self._log_shares.device)
        self._lines: dict[tuple[Solver, str], Line] = {}

    def lines(self, solver: Solver, changes: Grid | None = None) -> list[Line]:
        """Search the solver's default grid, with `changes`."""
        grid = solver.whole_grid(changes or {})
        if solver.mixes:
            solution = solver(self)
            return [Line([solution.trial], solution)]
        lines = []
        for others in grid_points({key: grid[key] for key in list(grid)[:-1]}):
            points = grid_points(dict(grid) | {key: [value] for key, value in others.items()})
            if (key := (solver, repr(points))) not in self._lines:
                self._lines[key] = self._follow(solver, points)
            lines.append(self._lines[key])
        return lines

    def mix(self, members: Sequence[Tensor]) -> tuple[Array, Solution]:
        """The best amount of each member's evidence, and their sum with its scores."""
        batches = self._held_out_batches(members)
        if not torch.stack([each.sum() for b in batches for each in b.evidence]).isfinite().all():
            trial = Trial({}, dict.fromkeys(TRIAL_SCORES, math.nan), diverged=True)
            return np.zeros(len(members)), Solution(trial, torch.zeros_like(members[0]))
        amounts = best_amounts(batches)
        balances = self._balance.split([len(batch.labels) for batch in batches])
        sums = [
            score_sums(batch.logits(amounts).unsqueeze(0), batch.labels, balance)
            for batch, balance in zip(batches, balances, strict=True)
        ]
        finished = finish_scores(torch.stack(sums).sum(0), len(self.labels))
        scores = dict(zip(TRIAL_SCORES, finished[0].tolist(), strict=True))
        evidence = mixed(amounts, members, torch.zeros_like(members[0]))
        return amounts, Solution(Trial({}, scores), evidence)

    def evidence_of(self, weight: Array) -> Tensor:
        """For a weight on the stored features that knows nothing of the class shares."""
        weight = weight - weight.mean(0)
        heads = [np.column_stack([weight, weight @ each.training.mean]) for each in self.splits]
        return (
            torch.from_numpy(np.stack(heads)).to(self._log_shares.dtype).to(self._log_shares.device)
        )

    def affine_maps(self, solution: Solution) -> list[tuple[Array, Array]]:
        """Each split's weight and bias, on the stored features."""
        evidence, log_shares = solution.evidence.cpu().numpy(), self._log_shares.cpu().numpy()
        maps = []
        for split, head, prior in zip(self.splits, evidence, log_shares, strict=True):
            bias = head[:, -1] + prior - head[:, :-1] @ split.training.mean.astype(np.float64)
            maps.append((head[:, :-1].astype(np.float32), bias.astype(np.float32)))
        return maps

    def _follow(self, solver: Solver, points: Sequence[Mapping[str, float]]) -> Line:
        trials: list[Trial] = []
        kept: list[Solution] = []
        for params in points:
            heads = [self._evidence(solver, each.training, params) for each in self.splits]
            solution = with_params(self.mix([torch.stack(heads)])[1], params)
            trials.append(solution.trial)
            kept = [best_of([*kept, solution])]
            if solver.stop_early and _stopped_improving(trials, len(self.labels)):
                break
        for split in self.splits:
            split.training.notes.clear()
        return Line(trials, kept[0])

    def _evidence(self, solver: Solver, rows: TrainingRows, params: Mapping[str, float]) -> Tensor:
        """It sums to 0 over the classes, and is 0 for a class without training rows."""
        weight, bias = solver.solve(rows, params)
        present = torch.column_stack([weight, bias - rows.shares.log()])
        evidence = present.new_zeros(self.classes, present.shape[1])
        evidence[rows.present] = present - present.mean(0)
        return evidence

    def _held_out_batches(self, members: Sequence[Tensor]) -> list[HeldOutBatch]:
        batches, start, labels = [], 0, self.labels.to(self._log_shares.device)
        for split, log_shares, *heads in zip(self.splits, self._log_shares, *members, strict=True):
            for features in split.held_out:
                rows = len(features)
                evidence = [torch.addmm(head[:, -1:], head[:, :-1], features.T) for head in heads]
                prior = log_shares[:, None].expand(-1, rows)
                batches.append(HeldOutBatch(evidence, prior, labels[start : start + rows]))
                start += rows
        if len(labels) > ROWS_AT_ONCE:
            return batches
        # Small folds are joined, since each call would cost more than its arithmetic.
        by_member, priors, _ = zip(*batches, strict=True)
        evidence = [torch.cat(each, dim=1) for each in zip(*by_member, strict=True)]
        return [HeldOutBatch(evidence, torch.cat(priors, dim=1), labels)]

    def _log_shares_of(self, rows: TrainingRows) -> Tensor:
        shares = rows.shares.new_full((self.classes,), _ROWS_OF_ABSENT_CLASS / len(rows))
        shares[rows.present] = rows.shares
        return shares.log()


def _stopped_improving(trials: Sequence[Trial], rows: int) -> bool:
    nll = [trial.scores["nll"] * rows for trial in trials]
    return len(nll) > 1 and nll[-2] - nll[-1] < max(_LEAST_GAIN, _LEAST_SHARE * nll[-2])


def best_of(solutions: Sequence[Solution]) -> Solution:
    """By validation NLL, and the first of equals."""
    return min(solutions, key=lambda each: (each.trial.diverged, each.trial.scores["nll"]))


def with_params(solution: Solution, params: Mapping[str, float]) -> Solution:
    return replace(solution, trial=replace(solution.trial, params=params))
