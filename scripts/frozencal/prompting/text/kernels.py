"""The text tower's two costliest operations, with cheaper derivatives than autograd's own."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from frozencal.training.products import onednn_linear, suits_onednn


def frozen_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear` for a weight and bias that need no gradient."""
    if suits_onednn(inputs, weight, 2**23):
        return _OneDnnLinear.apply(inputs, weight, bias)
    return functional.linear(inputs, weight, bias)


def silu(inputs: Tensor) -> Tensor:
    """`functional.silu`. Its second derivative holds one wide tensor where autograd holds five."""
    return _Silu.apply(inputs)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return onednn_linear(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return frozen_linear(gradient, ctx.weight.T), None, None


class _Silu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return functional.silu(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _TimesSiluSlope.apply(gradient, *ctx.saved_tensors)


class _TimesSiluSlope(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, factor: Tensor, x: Tensor) -> Tensor:
        ctx.save_for_backward(factor, x)
        return torch.ops.aten.silu_backward(factor, x)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        factor, x = ctx.saved_tensors
        # With s = sigmoid(x), the curvature of silu is s (1 - s) (2 + x - 2 x s).
        s = x.sigmoid()
        rest = torch.addcmul(x, x, s, value=-2).add_(2).mul_(factor).mul_(gradient)
        return torch.ops.aten.silu_backward(gradient, x), torch.ops.aten.sigmoid_backward(rest, s)
