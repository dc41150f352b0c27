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


def overwrite_with_gradient(
    values: Tensor, batch: Batch, losses: Callable[[Logits], Tensor]
) -> None:
    """Replace contiguous [heads, classes, batch] logits by the gradient of each mean loss."""
    logits = _InPlaceLogits(values, batch)
    logits.backward(losses(logits).sum() / len(batch.labels))


class _Leaf(NamedTuple):
    """A per-sample number at which autograd stops, and how to go on from there."""

    number: Tensor  # [heads, batch]
    scale: Tensor | float
    distribution: Callable[[], tuple[Tensor, Tensor]]  # shares of the classes, and their total


class _InPlaceLogits(Logits):
    """Works in the logits' own memory, which holds the wrong classes until `backward`."""

    def __init__(self, values: Tensor, batch: Batch) -> None:
        super().__init__(values.detach().requires_grad_(), batch)
        self._wrong, self._true = values, self.pick(values)
        self._put_at_labels(values, values.new_full((), -math.inf).expand_as(self._true))
        self._top = values.amax(1)
        self._leaves: list[_Leaf] = []

    @cached_property
    def values(self) -> Tensor:
        return self._put_at_labels(self._wrong.clone(), self._true).requires_grad_()

    @cached_property
    def lead(self) -> Tensor:
        leaf = _lead_over(self._wrong, self._top, self._true)
        self._leaves.insert(0, leaf)  # it reads the logits, so it goes before they are overwritten
        return leaf.number

    @cached_property
    def weaker_lead(self) -> Tensor:
        # Comparisons are several times faster into floats than into booleans.
        beyond = torch.ge(self._wrong, self._true.unsqueeze(1), out=torch.empty_like(self._wrong))
        weaker = torch.add(self._wrong, beyond, alpha=-_FAR, out=beyond)
        self._leaves.append(_lead_over(weaker, weaker.amax(1), self._true))
        return self._leaves[-1].number

    def log_odds_at(self, tau: Tensor | float) -> Tensor:
        if isinstance(tau, Tensor) and tau.requires_grad:
            return super().log_odds_at(tau)
        rate = self._top.new_full((1, 1), LOG2_E) / tau
        shift = self._top * -rate
        shares = torch.addcmul(shift.unsqueeze(1), self._wrong, rate.unsqueeze(1)).exp2_()
        total = shares.sum(1)
        log_odds = (self._top - self._true).div_(tau).add_(total.log()).requires_grad_()
        self._leaves.append(_Leaf(log_odds, 1 / tau, lambda: (shares, total)))
        return log_odds

    def backward(self, loss: Tensor) -> None:
        loss.backward()
        gradient, at_labels = self._wrong, torch.zeros_like(self._true)
        leaves = [(leaf, leaf.number.grad) for leaf in self._leaves]
        pulls = [(leaf, slope * leaf.scale) for leaf, slope in leaves if slope is not None]
        if not pulls:
            gradient.zero_()
        for index, (leaf, pull) in enumerate(pulls):
            shares, total = leaf.distribution()
            at_labels.sub_(pull)
            factor = pull.div_(total).unsqueeze(1)
            if index == 0:
                torch.mul(shares, factor, out=gradient)
            else:
                gradient.addcmul_(shares, factor)
        self._put_at_labels(gradient, at_labels)
        if "values" in vars(self) and self.values.grad is not None:  # the loss read z itself
            gradient.add_(self.values.grad)

    def _put_at_labels(self, per_class: Tensor, numbers: Tensor) -> Tensor:
        per_class.view(len(per_class), -1).scatter_(
            1, self.batch.places.expand_as(numbers), numbers
        )
        return per_class


def _lead_over(rivals: Tensor, top: Tensor, true: Tensor) -> _Leaf:
    def strongest() -> tuple[Tensor, Tensor]:
        """Overwrites `rivals`. Those that tie share the gradient, as they do under amax."""
        return rivals.eq_(top.unsqueeze(1)), rivals.sum(1)

    return _Leaf((true - top).requires_grad_(), -1.0, strongest)
