"""What a few-shot head is given and returns, the decorator that declares one, and fitting it."""

import keyword
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from frozencal.errors import InputError
from frozencal.features import FeatureSet, base_class_count
from frozencal.heads import Head, Run
from frozencal.registry import Registry, Role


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

    `title`, `role` and `caveat` are read from the source: see `frozencal.registry`.
    """

    def register(function: Declared) -> Declared:
        FEW_SHOT_HEADS.add(function.__name__, function)
        return function

    return register


def fit_few_shot_head(
    zero_shot: Head,
    shots: FeatureSet,
    validation: FeatureSet,
    run: Run,
    *,
    base_classes: bool = False,
) -> Head:
    """Fit the head that `run` names. With `base_classes`, new classes keep their zero-shot rows."""
    weight, bias = np.array(zero_shot.weight), np.array(zero_shot.bias)
    trained = base_class_count(len(weight)) if base_classes else len(weight)
    task = FewShotTask(
        *_unit_features_and_labels(shots),
        *_unit_features_and_labels(validation),
        text_vectors=torch.tensor(zero_shot.extras["text_vectors"][:trained]),
        logit_scale=float(np.linalg.norm(weight[0])),
        seed=run.seed,
    )
    params = {f"{k}_" if keyword.iskeyword(k) else k: value for k, value in run.params.items()}
    fitted = FEW_SHOT_HEADS[run.method](task, **params)
    if not (fitted.weight.isfinite().all() and fitted.bias.isfinite().all()):
        raise InputError(f"The few-shot head {run.method} gave weights that are not finite.")
    weight[:trained], bias[:trained] = fitted.weight.detach().numpy(), fitted.bias.detach().numpy()
    return Head(run, weight, bias, unit_length=True)


def _unit_features_and_labels(given: FeatureSet) -> tuple[Tensor, Tensor]:
    features = torch.tensor(given.variant("1L"), dtype=torch.float32)
    return functional.normalize(features, dim=1), torch.tensor(given.examples.labels)
