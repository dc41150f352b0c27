"""The stacked sweep: many configurations of Adam, trained as one on the same batches."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import groupby
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from frozencal.arrays import Array
from frozencal.devices import (
    cpu_has_bfloat16,
    is_out_of_memory,
    product,
    send,
    shared_tensor,
    still_works,
    tuned_cpu,
)
from frozencal.features import FeatureSet
from frozencal.metrics import automatic_criterion, far_less_accurate
from frozencal.probing.logits import (
    Batch,
    Logits,
    balancing_weights,
    finish_scores,
    overwrite_with_gradient,
    score_sums,
)
from frozencal.probing.objectives import Objective
from frozencal.probing.recipe import Recipe, split_rows
from frozencal.probing.rows import (
    ROWS_AT_ONCE,
    Conditioner,
    TrainingRows,
    class_sums,
    fit_conditioner,
)
from frozencal.probing.selection import TRIAL_SCORES, Trial

# The data, starting head and resolved recipe that all the heads of a sweep share.

LARGEST_AUTO_BATCH = 2048
FEWEST_AUTO_STEPS = 20
_ROWS_FOR_CLASS_ORDER = 10_000


@dataclass(frozen=True)
class Rows:
    """Some rows of a feature matrix. The matrix is never copied, so folds share it."""

    features: Tensor  # [all rows, width]
    labels: Tensor  # [all rows], on the device that trains
    rows: Array  # sorted indices of this part's rows
    levelling: Tensor | None = None  # [2, width]: every row becomes (row - first) * second

    def __len__(self) -> int:
        return len(self.rows)

    def batches(self, rows: Array, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield inputs [batch, width + 1], whose last column is 1 for the bias, and labels."""
        device, index = self.labels.device, torch.from_numpy(rows)
        labels = self.labels[send(index, device)].split(size)
        index = send(index, self.features.device)
        for chosen, batch_labels in zip(index.split(size), labels, strict=True):
            features = send(self.features.index_select(0, chosen), device)
            if self.levelling is not None:
                features.sub_(self.levelling[0]).mul_(self.levelling[1])
            yield torch.cat([features, features.new_ones(len(chosen), 1)], dim=1), batch_labels


@dataclass(frozen=True)
class Problem:
    train: Rows
    val: Rows
    start: Tensor  # [classes, width + 1]: weights, then the bias
    recipe: Recipe
    batch_size: int  # this and `select_on` are the recipe's, with "auto" resolved
    select_on: str
    seed: int
    conditioner: Conditioner | None = None  # what was done to the features

    def training_batches(self, epoch: int) -> Iterator[tuple[Tensor, Tensor]]:
        size = self.batch_size
        return self.train.batches(epoch_order(self.train.rows, size, self.seed, epoch), size)

    def validation_batches(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield inputs, labels and the examples' weights in balanced accuracy."""
        batches = self.val.batches(self.val.rows, ROWS_AT_ONCE)
        for batch, balance in zip(batches, self._balance.split(ROWS_AT_ONCE), strict=True):
            yield *batch, balance

    def on_stored_features(self, head: Array) -> Array:
        """A trained head [classes, width + 1] as the same map on the features as they came."""
        if self.conditioner:
            return self.conditioner.on_stored_features(head)
        if self.train.levelling is not None:
            centre, scale = self.train.levelling.cpu().numpy().astype(np.float64)
            head[:, :-1] *= scale
            head[:, -1] -= head[:, :-1] @ centre
        return head

    @property
    def largest_batch(self) -> int:
        training = min(self.batch_size, len(self.train))
        return int(max(training, min(ROWS_AT_ONCE, len(self.val))))

    @cached_property
    def val_labels(self) -> Tensor:
        return self.val.labels.cpu()[self.val.rows]

    @cached_property
    def _balance(self) -> Tensor:
        dtype = torch.float32 if self.start.is_mps else torch.float64
        return balancing_weights(self.val_labels).to(dtype).to(self.start.device)


def epoch_order(rows: Array, batch_size: int, seed: int, epoch: int) -> Array:
    """Shuffle the rows, then sort each batch: one batch an epoch is then alike for all seeds."""
    order = np.random.default_rng([seed, epoch]).permutation(rows)
    for start in range(0, len(order), batch_size):
        order[start : start + batch_size].sort()
    return order


def make_problem(
    train: FeatureSet,
    val: FeatureSet,
    *,
    variant: str,
    seed: int,
    recipe: Recipe,
    fold: int | None,
    device: torch.device,
) -> Problem:
    """With a `fold`, `train` is a pool whose rows of that fold validate, and `val` is not read."""
    train_rows, val_rows = split_rows(train, val, fold)
    conditioner = None
    if recipe.conditioning != "raw":
        values, labels = train.variant(variant), train.examples.labels
        conditioner = fit_conditioner(recipe.conditioning, values, labels, train_rows)
        train = conditioner.apply(train, variant)
        val = conditioner.apply(val, variant) if fold is None else train
    levelling = level_middle(train, variant, train_rows)
    placed = None if levelling is None else torch.from_numpy(levelling).to(device)
    training = Rows(*_place(train, variant, device), train_rows, placed)
    if fold is None:
        validation = Rows(*_place(val, variant, device), val_rows, placed)
        train_size, val_size = len(training), len(validation)
    else:
        validation = replace(training, rows=val_rows)
        # Sizes that are the same for every fold, so that all resolve the recipe alike.
        folds = train.examples.folds
        train_size = len(folds) - int(np.unique(folds, return_counts=True)[1].max())
        val_size = len(folds)
    head = starting_head(train, variant, train_rows, levelling, centred=conditioner is not None)
    start = torch.from_numpy(head).to(training.features.dtype)
    resolved = resolve_auto(recipe, train_size, val_size)
    return Problem(training, validation, start.to(device), recipe, *resolved, seed, conditioner)


def level_middle(source: FeatureSet, variant: str, rows: Array) -> Array | None:
    """The shift and scale that centre the middle feature, and cap its spread at the final one's.

    No training has shaped a middle feature to be read. Where it is mostly a constant, each step of
    Adam moves all logits at once; where it varies more, it drowns the final one in the prototypes.
    """
    values, final = source.variant(variant), source.final_width
    if values.shape[1] == final:
        return None
    training = TrainingRows(values, source.examples.labels, rows, torch.device("cpu"))
    of_final, of_middle = (float(each.sum()) for each in training.variances.tensor_split([final]))
    levelling = np.stack([training.mean, np.ones_like(training.mean)])
    levelling[0, :final] = 0
    if of_middle > of_final > 0:
        levelling[1, final:] = (of_final / of_middle) ** 0.5
    return levelling


def resolve_auto(recipe: Recipe, train_size: int, val_size: int) -> tuple[int, str]:
    """The batch size, and the score to stop and select on."""
    automatic_size = max(1, min(LARGEST_AUTO_BATCH, train_size // FEWEST_AUTO_STEPS))
    return (
        automatic_size if recipe.batch_size == "auto" else recipe.batch_size,
        automatic_criterion(val_size) if recipe.select_on == "auto" else recipe.select_on,
    )


def starting_head(
    source: FeatureSet, variant: str, rows: Array, levelling: Array | None, centred: bool
) -> Array:
    """The backbone's own classifier padded with zeros, or else unit-length class means."""
    values = source.variant(variant)
    head = np.zeros((len(source.examples.classes), values.shape[1] + 1))
    if source.head is not None:
        _require_class_order(source, *source.head, rows)
        head[:, : source.final_width], head[:, -1] = source.head
        return head
    labels = source.examples.labels[rows]
    sums = class_sums(values, rows, labels, len(head))
    if levelling is not None:
        sums -= np.outer(np.bincount(labels, minlength=len(head)), levelling[0])
        sums *= levelling[1]
    lengths = np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-12)  # an absent class stays at 0
    head[:, :-1] = sums / lengths
    if centred:  # then only the bias can say how rare a class is, and Adam moves it slowly
        log_counts = np.log(np.bincount(labels, minlength=len(head)).clip(0.5))
        head[:, -1] = log_counts - log_counts.mean()
    return head


def _require_class_order(source: FeatureSet, weight: Array, bias: Array, rows: Array) -> None:
    from frozencal.inputs import require_column_order  # most cells need no pandas

    sample = rows[:: len(rows) // _ROWS_FOR_CLASS_ORDER + 1]
    require_column_order(
        (source.variant("1L")[sample] @ weight.T + bias).argmax(1),
        source.examples.labels[sample],
        source.examples.classes,
        "They are the outputs of the classifier that probes start from. Reorder its rows, or do "
        "without it: set the backbone's `family` to other, or remove a feature file's head_weight.",
    )


def _place(source: FeatureSet, variant: str, device: torch.device) -> tuple[Tensor, Tensor]:
    """Features and labels on the device. On the CPU the features stay a map of their file."""
    features = shared_tensor(source.variant(variant))
    try:
        features = features.to(device)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        print(f"the features do not fit on {device}, so each batch is copied there")
    return features, shared_tensor(source.examples.labels).to(device)


# One step of torch.optim.Adam, in place.
#
# That class is slow to import. Its functional form, `torch.optim.adam.adam`, regroups its tensors
# on every call, which makes a sweep of a few heads up to a third slower.

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8


class AdamState(NamedTuple):
    weights: Tensor
    means: Tensor  # of the gradients
    squares: Tensor
    step: Tensor  # counted from 1


# Its arguments are the state, the gradient, the learning rate and the weight decay.
Update = Callable[[AdamState, Tensor, float, float], None]


@cache
def adam_update_on(device: torch.device) -> Update:
    def example(update: Update) -> Tensor:
        weights, means, squares, gradient = torch.arange(1.0, 9.0, device=device).view(4, 2)
        update(AdamState(weights, means, squares, weights.new_full((), 3)), gradient, 0.5, 0.1)
        return torch.stack([weights, means, squares])

    fused_works = still_works("fused Adam", lambda: example(fused_update), example(plain_update))
    return fused_update if fused_works else plain_update


def fused_update(state: AdamState, gradient: Tensor, rate: float, decay: float) -> None:
    torch._fused_adam_(
        [state.weights], [gradient], [state.means], [state.squares], [], [state.step],
        lr=rate, beta1=_BETA1, beta2=_BETA2, eps=_EPSILON, weight_decay=decay,
        amsgrad=False, maximize=False,
    )  # fmt: skip


def plain_update(state: AdamState, gradient: Tensor, rate: float, decay: float) -> None:
    gradient, step = gradient.add(state.weights, alpha=decay), state.step.to(gradient.dtype)
    state.means.lerp_(gradient, 1 - _BETA1)
    state.squares.lerp_(gradient.square_(), 1 - _BETA2)
    spread = (state.squares / (1 - _BETA2**step)).sqrt_().add_(_EPSILON)
    state.weights.sub_(state.means / (1 - _BETA1**step) / spread * rate)


# Many linear heads trained as one: a step is two large matrix products.
#
# Heads are multiplied in blocks, large enough to run the product at full speed. The loss then goes
# over each block's logits in tiles, small enough to stay in the processor's cache.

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


# Training many configurations on one problem, in as few stacks as memory allows.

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
