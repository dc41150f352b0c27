"""Training many configurations on one problem, in as few stacks as memory allows."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from frozencal.metrics.criterion import far_less_accurate
from frozencal.probing.problem import Problem
from frozencal.probing.stack import Configuration, Stack
from frozencal.records.arrays import Array
from frozencal.records.cells import TRIAL_SCORES, Trial
from frozencal.training.cpu import tuned_cpu
from frozencal.training.devices import is_out_of_memory

Result = TypeVar("Result")

_STATE_COPIES = 4  # of a head: its weights, Adam's two moments, and one more while heads leave
_LOGIT_COPIES = 12  # of a head's logits, while the hungriest built-in loss is differentiated


def sweep(
    problem: Problem, configurations: Sequence[Configuration], memory_mb: float = 2000
) -> list[Trial]:
    """Train each configuration until its validation score stops improving."""
    return _in_stacks(problem, configurations, memory_mb, lambda stack, _: _stop_early(stack))


def retrain(
    problem: Problem,
    configurations: Sequence[Configuration],
    epochs: Sequence[int],
    memory_mb: float = 2000,
) -> list[tuple[Array, dict[str, float]]]:
    """Train each configuration for its epochs. Returns heads [classes, width + 1] and scores."""
    last = np.asarray(epochs)
    return _in_stacks(
        problem, configurations, memory_mb, lambda stack, members: _stop_at(stack, last[members])
    )


def _stop_early(stack: Stack) -> list[Trial]:
    recipe, grid = stack.problem.recipe, [each.params for each in stack.configurations]
    history = np.full((recipe.epochs, len(grid), len(TRIAL_SCORES)), np.nan)
    watched, accuracy = (
        history[..., TRIAL_SCORES.index(name)] for name in (stack.problem.select_on, "accuracy")
    )
    is_guarded = recipe.guard_accuracy and stack.problem.select_on == "ece"
    best_epoch, changed_at, epochs_run = np.zeros((3, len(grid)), int)
    active = np.arange(len(grid))
    while len(active) and stack.epoch < recipe.epochs:
        stack.train_epoch()
        history[stack.epoch - 1, active] = scores = stack.validate()
        epochs_run[active] = stack.epoch
        so_far = np.s_[: stack.epoch, active]
        allowed = ~(is_guarded & far_less_accurate(accuracy[so_far], accuracy[so_far].max(axis=0)))
        best = 1 + np.where(allowed, watched[so_far], np.inf).argmin(axis=0)
        changed_at[active[best != best_epoch[active]]] = stack.epoch
        finite = np.isfinite(scores).all(axis=1)
        best_epoch[active] = np.where(finite, best, 0)
        going_on = finite & (stack.epoch - changed_at[active] < recipe.patience)
        stack.keep(going_on)
        active = active[going_on]
    return [
        Trial(
            params, _named(history[epoch - 1, head]), epoch, run, False, accuracy[:run, head].max()
        )
        if epoch
        else Trial(params, dict.fromkeys(TRIAL_SCORES, np.nan), 0, run, diverged=True)
        for head, (params, epoch, run) in enumerate(
            zip(grid, best_epoch.tolist(), epochs_run.tolist(), strict=True)
        )
    ]


def _stop_at(stack: Stack, last: Array) -> list[tuple[Array, dict[str, float]]]:
    trained = {}
    active = np.arange(len(last))
    while len(active):
        stack.train_epoch()
        done = last[active] <= stack.epoch
        if done.any():
            scores = stack.validate()
            for head in np.flatnonzero(done):
                weights = stack.problem.on_stored_features(stack.weights[head].cpu().numpy().copy())
                trained[active[head]] = weights, _named(scores[head])
            stack.keep(~done)
            active = active[~done]
    return [trained[head] for head in range(len(last))]


def _in_stacks(
    problem: Problem,
    configurations: Sequence[Configuration],
    memory_mb: float,
    train: Callable[[Stack, list[int]], list[Result]],
) -> list[Result]:
    """Call `train` on stacks that cover the configurations, halving them if memory runs out."""
    # Neighbours with the same objective share a tile, and those with the same rate an update.
    keys = [(each.objective.name, each.params["lr"]) for each in configurations]
    waiting = sorted(range(len(keys)), key=keys.__getitem__)
    stack_size, heads_at_once = _sizes_within(problem, memory_mb)
    results: dict[int, Result] = {}
    while waiting:
        members = waiting[:stack_size]
        chosen = [configurations[member] for member in members]
        try:
            with tuned_cpu():
                trained = train(Stack(problem, chosen, heads_at_once), members)
        except (RuntimeError, MemoryError) as error:
            if len(members) == 1 or not is_out_of_memory(error):
                raise
            stack_size, heads_at_once = len(members) // 2, max(1, heads_at_once // 2)
            print(f"out of memory with {len(members)} heads; trying {stack_size}")
        else:
            results.update(zip(members, trained, strict=True))
            waiting = waiting[len(members) :]
    return [results[index] for index in range(len(keys))]


def _sizes_within(problem: Problem, memory_mb: float) -> tuple[int, int]:
    """The heads in a stack, and those with logits at one time. Each gets half of the budget."""
    classes, inputs = problem.start.shape
    numbers = memory_mb * 2**20 / 2 / problem.start.element_size()
    state = _STATE_COPIES * classes * inputs
    # Per-sample numbers take about as much again as four more classes would.
    working = _LOGIT_COPIES * (classes + 4) * problem.largest_batch + classes * inputs
    return max(1, int(numbers // state)), max(1, int(numbers // working))


def _named(scores: Array) -> dict[str, float]:
    return dict(zip(TRIAL_SCORES, scores.tolist(), strict=True))
