"""The text tower's costliest operations, with cheaper derivatives than autograd's own."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from frozencal.training.products import onednn_linear, suits_onednn


def frozen_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear` for a weight and bias that need no gradient."""
    if suits_onednn(inputs, weight, 2**23):
        return _OneDnnLinear.apply(inputs, weight, bias)
    return functional.linear(inputs, weight, bias)


class TextKernels(TorchFunctionMode):
    """While it is entered, a frozen network's own layers use the functions of this module."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.linear and not kwargs:
            inputs, *parameters = args
            rows = frozen_linear(inputs.reshape(-1, inputs.shape[-1]), *parameters)
            return rows.view(*inputs.shape[:-1], -1)
        if func is functional.gelu and kwargs == {"approximate": "tanh"}:
            return tanh_gelu(*args)
        return func(*args, **(kwargs or {}))


def silu(inputs: Tensor) -> Tensor:
    """`functional.silu`. Its second derivative holds one wide tensor where autograd holds five."""
    return _Activate.apply(inputs, _SILU)


def tanh_gelu(inputs: Tensor) -> Tensor:
    """SigLIP's `functional.gelu`, for whose second derivative autograd makes dozens of passes."""
    return _Activate.apply(inputs, _TANH_GELU)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return onednn_linear(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return frozen_linear(gradient, ctx.weight.T), None, None


class _Activation(NamedTuple):
    value: Callable[[Tensor], Tensor]
    times_slope: Callable[[Tensor, Tensor], Tensor]  # of a factor and x
    curvature: Callable[[Tensor], Tensor]


class _Activate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, activation: _Activation) -> Tensor:
        ctx.save_for_backward(x)
        ctx.activation = activation
        return activation.value(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _TimesSlope.apply(gradient, *ctx.saved_tensors, ctx.activation), None


class _TimesSlope(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, factor: Tensor, x: Tensor, activation: _Activation) -> Tensor:
        ctx.save_for_backward(factor, x)
        ctx.activation = activation
        return activation.times_slope(factor, x)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        factor, x = ctx.saved_tensors
        through_x = ctx.activation.curvature(x).mul_(factor).mul_(gradient)
        return ctx.activation.times_slope(gradient, x), through_x, None


def _silu_curvature(x: Tensor) -> Tensor:
    """s (1 - s) (2 + x - 2 x s), with s = sigmoid(x)."""
    s = x.sigmoid()
    return torch.ops.aten.sigmoid_backward(torch.addcmul(x, x, s, value=-2).add_(2), s)


def _tanh_gelu_curvature(x: Tensor) -> Tensor:
    """The function is x s, with s = sigmoid(u) and u = a x + b x^3.

    So its curvature is s (1 - s) (2 u' + x u'' + x u'^2 (1 - 2 s)), and x u'' = 2 u' - 2 a.
    """
    a = math.sqrt(8 / math.pi)
    b = 0.044715 * a
    square = x.square()
    s = square.mul(b).add_(a).mul_(x).sigmoid_()
    slope = square.mul_(3 * b).add_(a)
    rest = torch.addcmul(x, x, s, value=-2).mul_(slope).add_(4).mul_(slope).sub_(2 * a)
    return torch.ops.aten.sigmoid_backward(rest, s)


_SILU = _Activation(functional.silu, torch.ops.aten.silu_backward, _silu_curvature)
_TANH_GELU = _Activation(
    partial(functional.gelu, approximate="tanh"),
    partial(torch.ops.aten.gelu_backward, approximate="tanh"),
    _tanh_gelu_curvature,
)
