"""L-BFGS for a smooth convex loss, with its vectors on any device.

torch.optim.LBFGS takes four calls for each remembered step in every iteration, which is most of
the time on a small problem. Here the recursion runs on the steps' inner products, on the host.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from frozencal.records.arrays import Array

_REMEMBERED = 8
_SUFFICIENT_DECREASE = 1e-4
_MOST_HALVINGS = 20


@torch.inference_mode()
def minimise(
    loss_and_gradient: Callable[[Tensor], tuple[float, Tensor]],
    start: Tensor,
    tolerance: float,
    most_steps: int = 1000,
) -> tuple[Tensor, bool]:
    """Step until one promises under `tolerance` of the loss. Also says whether that was reached."""
    point, (loss, gradient) = start, loss_and_gradient(start)
    history = _History(start)
    for _ in range(most_steps):
        direction, slope = history.direction(gradient)
        if -slope <= tolerance * loss:
            return point, True
        length = 1.0
        for _ in range(_MOST_HALVINGS):
            moved = point.add(direction, alpha=length)
            new_loss, new_gradient = loss_and_gradient(moved)
            if new_loss < loss + _SUFFICIENT_DECREASE * length * slope:
                break
            # The minimum of the parabola through what is known, within limits.
            length *= np.clip(-slope * length / 2 / (new_loss - loss - slope * length), 0.1, 0.5)
        else:
            return point, True  # what is left to gain is lost in rounding
        history.add(moved - point, new_gradient - gradient)
        point, loss, gradient = moved, new_loss, new_gradient
    return point, False


class _History:
    """The last steps and the changes of the gradient over them."""

    def __init__(self, like: Tensor) -> None:
        self._vectors = like.new_zeros(2, _REMEMBERED, like.numel())  # steps, then changes
        self._products = np.zeros((2, _REMEMBERED, _REMEMBERED))  # of those with each change
        self._order: list[int] = []  # the places in use, oldest first

    def add(self, step: Tensor, change: Tensor) -> None:
        place = self._order.pop(0) if len(self._order) == _REMEMBERED else len(self._order)
        self._vectors[0, place], self._vectors[1, place] = step.flatten(), change.flatten()
        self._products[:, :, place] = self._dots(change)
        self._products[1, place] = self._products[1, :, place]
        # A convex loss curves upwards, so anything else is rounding: start afresh.
        self._order = [*self._order, place] if self._products[0, place, place] > 0 else []

    def direction(self, gradient: Tensor) -> tuple[Tensor, float]:
        """The next step, and the loss's slope along it (Byrd, Nocedal and Schnabel's form)."""
        order, squared = self._order, float(gradient.square().sum())
        if not order:
            return -gradient, -squared
        dots = self._dots(gradient)
        across, between = self._products[:, order][:, :, order]
        scale, inverse = across[-1, -1] / between[-1, -1], np.linalg.inv(np.triu(across))
        first = inverse @ dots[0, order]
        second = np.diag(across) * first + scale * (between @ first - dots[1, order])
        shares = np.zeros_like(dots)
        shares[:, order] = inverse.T @ second, -scale * first
        mixed = gradient.new_tensor(shares.ravel()) @ self._vectors.flatten(0, 1)
        direction = mixed.view_as(gradient).add_(gradient, alpha=scale).neg_()
        return direction, -float(scale * squared + (shares * dots).sum())

    def _dots(self, vector: Tensor) -> Array:
        return torch.matmul(self._vectors, vector.flatten()).cpu().numpy().astype(np.float64)
