"""One step of torch.optim.Adam, in place.

That class is slow to import. Its functional form, `torch.optim.adam.adam`, regroups its tensors on
every call, which makes a sweep of a few heads up to a third slower.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from frozencal.training.private_kernels import still_works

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
