"""What a few-shot head is given and returns, and the decorator that declares one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from frozencal.methods.registry import Registry
from frozencal.records.methods import Role


@dataclass(frozen=True)
class Affine:
    """Logits of unit-length features."""

    weight: Tensor  # [classes, width]
    bias: Tensor  # [classes]

    def __call__(self, features: Tensor) -> Tensor:
        return functional.linear(features, self.weight, self.bias)


@dataclass(frozen=True)
class FewShotTask:
    features: Tensor  # [shots, width], each of length 1
    labels: Tensor
    val_features: Tensor
    val_labels: Tensor
    text_vectors: Tensor  # [classes, width], at the length that the text tower gives them
    logit_scale: float
    seed: int

    @property
    def classes(self) -> int:
        return len(self.text_vectors)

    @property
    def unit_texts(self) -> Tensor:
        return functional.normalize(self.text_vectors, dim=1)

    @property
    def zero_shot(self) -> Affine:
        weight = self.logit_scale * self.unit_texts
        return Affine(weight, weight.new_zeros(self.classes))

    def class_sums(self, values: Tensor) -> Tensor:
        """From [shots, columns] to [classes, columns]."""
        return values.new_zeros(self.classes, values.shape[1]).index_add(0, self.labels, values)

    def class_means(self, values: Tensor) -> Tensor:
        """As `class_sums`. A class without shots gets the mean of all shots."""
        counts = self.labels.bincount(minlength=self.classes)[:, None]
        return torch.where(counts > 0, self.class_sums(values) / counts, values.mean(0))

    def right_on_validation(self, head: Affine) -> int:
        return int((head(self.val_features).argmax(1) == self.val_labels).sum())


FEW_SHOT_HEADS: Registry[Callable[..., Affine]] = Registry("few_shot_head")

Declared = TypeVar("Declared", bound=Callable[..., Affine])


def few_shot_head(
    *, title: str = "", role: Role = "other", caveat: str = ""
) -> Callable[[Declared], Declared]:
    """Declare `function(task: FewShotTask, <parameters>) -> Affine`.

    `title`, `role` and `caveat` are read from the source: see `methods.declarations`.
    """

    def register(function: Declared) -> Declared:
        FEW_SHOT_HEADS.add(function.__name__, function)
        return function

    return register
