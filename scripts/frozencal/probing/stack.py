"""Many linear heads trained as one: a step is two large matrix products.

Heads are multiplied in blocks, large enough to run the product at full speed. The loss then goes
over each block's logits in tiles, small enough to stay in the processor's cache.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import torch
from torch import Tensor

from frozencal.probing.adam import AdamState, adam_update_on
from frozencal.probing.gradient import overwrite_with_gradient
from frozencal.probing.problem import Problem
from frozencal.records.arrays import Array
from frozencal.training.cpu import cpu_has_bfloat16
from frozencal.training.logits import Batch, Logits
from frozencal.training.products import product
from frozencal.training.registry import Objective
from frozencal.training.scores import finish_scores, score_sums

# In logits, on the CPU. A GPU takes as many as the memory budget allows.
CPU_BLOCK = 6 * 2**20
CPU_TILE = 2**20  # for each pair of threads


@dataclass(frozen=True)
class Configuration:
    objective: Objective
    params: Mapping[str, float]  # "lr" and the objective's own


@dataclass(frozen=True)
class _Block:
    heads: slice
    tiles: list[tuple[slice, Callable[[Logits], Tensor]]]  # slices of the block, and their losses
    rates: list[tuple[slice, float]]  # slices of the block, and their learning rates


class Stack:
    """Heads with their Adam state, of which at most `heads_at_once` have logits at one time."""

    def __init__(
        self, problem: Problem, configurations: Sequence[Configuration], heads_at_once: int
    ) -> None:
        self.problem = problem
        self.configurations = list(configurations)
        self.weights = problem.start.repeat(len(configurations), 1, 1)  # [heads, classes, inputs]
        self.means, self.squares = torch.zeros_like(self.weights), torch.zeros_like(self.weights)
        self.epoch = self.step = 0
        self._update = adam_update_on(self.weights.device)
        self._block_size = self._tile_size = heads_at_once
        if self.weights.is_cpu:
            classes, inputs = problem.start.shape
            block = CPU_BLOCK // (classes * max(problem.largest_batch, inputs))
            self._block_size = max(1, min(heads_at_once, block))
            logits = classes * min(problem.batch_size, len(problem.train))
            self._tile_size = max(1, CPU_TILE * max(1, torch.get_num_threads() // 2) // logits)
        self._blocks = self._plan()

    def train_epoch(self) -> None:
        """Nothing here waits for the device."""
        problem, recipe = self.problem, self.problem.recipe
        self.epoch += 1
        mixed = recipe.precision != "float32" and (not self.weights.is_cpu or cpu_has_bfloat16())
        for inputs, labels in problem.training_batches(self.epoch):
            self.step += 1
            batch = Batch(labels, problem.seed, self.step, recipe.detach_weights, inputs)
            # Always bfloat16: in float16 the gradient of a well-classified sample would vanish.
            self._train_step(batch, inputs.bfloat16() if mixed else inputs)

    def validate(self) -> Array:
        """[heads, len(TRIAL_SCORES)], on the host."""
        sums = []
        for inputs, labels, balance in self.problem.validation_batches():
            blocks = (self._logits(block, inputs) for block in self._blocks)
            sums.append(torch.cat([score_sums(logits, labels, balance) for logits in blocks]))
        scores = finish_scores(torch.stack(sums).sum(0), len(self.problem.val))
        return scores.cpu().double().numpy()

    def keep(self, chosen: Array) -> None:
        """Drop the heads where the boolean `chosen` is false."""
        if chosen.all():
            return
        kept = chosen.nonzero()[0]
        self.configurations = [self.configurations[head] for head in kept]
        index = torch.from_numpy(kept).to(self.weights.device)
        self.weights = self.weights[index]  # one at a time, so that only one is held twice
        self.means = self.means[index]
        self.squares = self.squares[index]
        self._blocks = self._plan()

    def _train_step(self, batch: Batch, inputs: Tensor) -> None:
        classes, decay = self.weights.shape[1], self.problem.recipe.weight_decay
        step = torch.full((), self.step, dtype=torch.float32, device=inputs.device)
        for block in self._blocks:
            logits = self._logits(block, inputs)
            for tile, losses in block.tiles:
                overwrite_with_gradient(logits[tile], batch, losses)
            gradient = product(logits.flatten(0, 1), inputs).unflatten(0, (-1, classes))
            del logits  # so that the next block reuses its memory
            weights, means, squares = (
                each[block.heads] for each in (self.weights, self.means, self.squares)
            )
            for run, rate in block.rates:
                state = AdamState(weights[run], means[run], squares[run], step)
                self._update(state, gradient[run], rate, decay)

    def _logits(self, block: _Block, inputs: Tensor) -> Tensor:
        """[heads, classes, batch]. With the batch last, sums over few classes vectorise."""
        weights = self.weights[block.heads]
        return product(weights.flatten(0, 1), inputs.T).unflatten(0, weights.shape[:2])

    def _plan(self) -> list[_Block]:
        blocks = []
        for heads in _even_slices(0, len(self.configurations), self._block_size):
            members = self.configurations[heads]
            tiles = [
                (tile, self._losses(members[tile]))
                for run in _runs([member.objective for member in members])
                for tile in _even_slices(run.start, run.stop, self._tile_size)
            ]
            rates = [member.params["lr"] for member in members]
            blocks.append(_Block(heads, tiles, [(run, rates[run.start]) for run in _runs(rates)]))
        return blocks

    def _losses(self, members: Sequence[Configuration]) -> Callable[[Logits], Tensor]:
        columns = {
            key: self.weights.new_tensor([[member.params[key]] for member in members])
            for key in members[0].params.keys() - {"lr"}
        }
        options = self.problem.recipe.options
        return partial(members[0].objective.losses, params=columns, options=options)


def _even_slices(start: int, stop: int, largest: int) -> Iterator[slice]:
    """Cut a range into the fewest slices of at most `largest`, all nearly the same size."""
    size = stop - start
    count = -(-size // largest)
    for part in range(count):
        yield slice(start + size * part // count, start + size * (part + 1) // count)


def _runs(values: Sequence[Hashable]) -> Iterator[slice]:
    """The slices over which consecutive values are equal."""
    start = 0
    for _, run in groupby(values):
        yield slice(start, start := start + len(list(run)))
