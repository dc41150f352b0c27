"""The data, starting head and resolved recipe that all the heads of a sweep share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from frozencal.heads.rows import ROWS_AT_ONCE, class_sums
from frozencal.metrics.criterion import automatic_criterion
from frozencal.probing.conditioning import Conditioner, fit_conditioner
from frozencal.probing.folds import split_rows
from frozencal.records.arrays import Array
from frozencal.records.features import FeatureSet
from frozencal.records.recipe import Recipe
from frozencal.training.devices import is_out_of_memory, send
from frozencal.training.scores import balancing_weights

LARGEST_AUTO_BATCH = 2048
FEWEST_AUTO_STEPS = 20


@dataclass(frozen=True)
class Rows:
    """Some rows of a feature matrix. The matrix is never copied, so folds share it."""

    features: Tensor  # [all rows, width]
    labels: Tensor  # [all rows], on the device that trains
    rows: Array  # sorted indices of this part's rows
    centre: Tensor | None = None  # [width], taken off every row

    def __len__(self) -> int:
        return len(self.rows)

    def batches(self, rows: Array, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield inputs [batch, width + 1], whose last column is 1 for the bias, and labels."""
        device, index = self.labels.device, torch.from_numpy(rows)
        labels = self.labels[send(index, device)].split(size)
        index = send(index, self.features.device)
        for chosen, batch_labels in zip(index.split(size), labels, strict=True):
            features = send(self.features.index_select(0, chosen), device)
            if self.centre is not None:
                features -= self.centre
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
        if self.train.centre is not None:
            head[:, -1] -= head[:, :-1] @ self.train.centre.cpu().numpy().astype(np.float64)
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
    centre = middle_centre(train, variant, train_rows)
    placed = None if centre is None else torch.from_numpy(centre).to(device)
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
    head = starting_head(train, variant, train_rows, centred=conditioner is not None)
    start = torch.from_numpy(head).to(training.features.dtype)
    resolved = resolve_auto(recipe, train_size, val_size)
    return Problem(training, validation, start.to(device), recipe, *resolved, seed, conditioner)


def middle_centre(source: FeatureSet, variant: str, rows: Array) -> Array | None:
    """The mean middle feature of the `rows`, and 0 for the final one. None without a middle one.

    No training has shaped a middle feature to be read, and it can be mostly a constant. That says
    nothing which the bias cannot, but every step of Adam would move all logits by a multiple of it.
    """
    values = source.variant(variant)
    if values.shape[1] == source.final_width:
        return None
    centre: Array = class_sums(values, rows, np.zeros_like(rows), 1)[0] / len(rows)
    centre[: source.final_width] = 0
    return centre.astype(values.dtype)


def resolve_auto(recipe: Recipe, train_size: int, val_size: int) -> tuple[int, str]:
    """The batch size, and the score to stop and select on."""
    automatic_size = max(1, min(LARGEST_AUTO_BATCH, train_size // FEWEST_AUTO_STEPS))
    return (
        automatic_size if recipe.batch_size == "auto" else recipe.batch_size,
        automatic_criterion(val_size) if recipe.select_on == "auto" else recipe.select_on,
    )


def starting_head(source: FeatureSet, variant: str, rows: Array, centred: bool = False) -> Array:
    """The backbone's own classifier padded with zeros, or else unit-length class means."""
    values = source.variant(variant)
    head = np.zeros((len(source.examples.classes), values.shape[1] + 1))
    if source.head is not None:
        head[:, : source.final_width], head[:, -1] = source.head
        return head
    labels = source.examples.labels[rows]
    sums = class_sums(values, rows, labels, len(head))
    if (centre := middle_centre(source, variant, rows)) is not None:
        sums -= np.outer(np.bincount(labels, minlength=len(head)), centre)
    lengths = np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-12)  # an absent class stays at 0
    head[:, :-1] = sums / lengths
    if centred:  # then only the bias can say how rare a class is, and Adam moves it slowly
        log_counts = np.log(np.bincount(labels, minlength=len(head)).clip(0.5))
        head[:, -1] = log_counts - log_counts.mean()
    return head


def _place(source: FeatureSet, variant: str, device: torch.device) -> tuple[Tensor, Tensor]:
    """Features and labels on the device. On the CPU the features stay a map of their file."""
    features = torch.from_numpy(source.variant(variant))
    try:
        features = features.to(device)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        print(f"the features do not fit on {device}, so each batch is copied there")
    return features, torch.from_numpy(source.examples.labels).to(device)
