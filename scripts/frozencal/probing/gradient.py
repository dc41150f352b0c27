"""The gradient of a loss with respect to stacked logits, in few passes over them.

Autograd handles only the per-sample numbers, which are `classes` times smaller than the logits.
The two from which the others follow, log odds and lead, have a gradient of one form: a
distribution over the wrong classes, minus the one-hot label, times a scale.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from frozencal.training.logits import LOG2_E, Batch, Logits

_FAR = 1e30  # puts a logit out of the running


class _Leaf(NamedTuple):
    number: Tensor  # [heads, batch], where autograd stops
    shares: Tensor  # [heads, classes, batch], the distribution before it is divided by `total`
    total: Tensor  # [heads, batch]
    scale: Tensor | float


def true_class_mask(labels: Tensor, classes: int, dtype: torch.dtype) -> Tensor:
    """[classes, batch]: minus infinity at each sample's label, and 0 elsewhere."""
    mask = torch.zeros(classes, len(labels), dtype=dtype, device=labels.device)
    return mask.scatter_(0, labels.unsqueeze(0), -math.inf)


def overwrite_with_gradient(
    values: Tensor, batch: Batch, mask: Tensor, losses: Callable[[Logits], Tensor]
) -> None:
    """Replace the logits by the gradient of each head's mean loss."""
    logits = _LeafLogits(values, batch, mask)
    loss = losses(logits).sum() / len(batch.labels)
    numbers = [leaf.number for leaf in logits.leaves]
    direct, *slopes = torch.autograd.grad(loss, [logits.values, *numbers], allow_unused=True)

    pulls: list[Tensor] = []
    for leaf, slope in zip(logits.leaves, slopes, strict=True):
        if slope is None:
            continue
        pull = slope * leaf.scale
        factor = (pull / leaf.total).unsqueeze(1)
        if pulls:
            values.addcmul_(leaf.shares, factor)
        else:
            torch.mul(leaf.shares, factor, out=values)
        pulls.append(pull)
    if not pulls:
        values.copy_(direct)
        return
    at_label = -sum(pulls[1:], pulls[0])
    values.scatter_(1, batch.labels.expand(len(values), 1, -1), at_label.unsqueeze(1))
    if direct is not None:  # the objective also read the logits themselves
        values.add_(direct)


class _LeafLogits(Logits):
    def __init__(self, values: Tensor, batch: Batch, mask: Tensor) -> None:
        super().__init__(values.detach().requires_grad_(), batch)
        self.z, self.mask = values, mask
        self.leaves: list[_Leaf] = []

    @cached_property
    def _true(self) -> Tensor:
        return self.pick(self.z)

    @cached_property
    def _wrong(self) -> tuple[Tensor, Tensor]:
        """The logits without the true class, and the largest of them."""
        others = self.z + self.mask
        return others, others.amax(1)

    def _log_odds_at(self, tau: Tensor | float) -> Tensor:
        if isinstance(tau, Tensor) and tau.requires_grad:
            return super()._log_odds_at(tau)
        others, top = self._wrong
        rate = top.new_full((1, 1), LOG2_E) / tau
        shares = torch.addcmul((top * -rate).unsqueeze(1), others, rate.unsqueeze(1)).exp2_()
        total = shares.sum(1)
        return self._leaf((top - self._true).div_(tau).add_(total.log()), shares, total, 1 / tau)

    def _lead_over(self, weaker_only: bool) -> Tensor:
        others, top = self._wrong
        shares = torch.empty_like(others)  # comparisons are much faster into floats than booleans
        if weaker_only:
            torch.ge(others, self._true.unsqueeze(1), out=shares)
            others = torch.add(others, shares, alpha=-_FAR)
            top = others.amax(1)
        torch.eq(others, top.unsqueeze(1), out=shares)
        return self._leaf(self._true - top, shares, shares.sum(1), -1.0)

    def _leaf(self, number: Tensor, shares: Tensor, total: Tensor, scale: Tensor | float) -> Tensor:
        self.leaves.append(_Leaf(number.requires_grad_(), shares, total, scale))
        return number
