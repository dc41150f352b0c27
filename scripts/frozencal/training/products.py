"""Matrix products through the fastest kernel that PyTorch ships."""

import platform
from functools import cache

import torch
from torch import Tensor

from frozencal.training.private_kernels import still_works


def product(left: Tensor, right: Tensor) -> Tensor:
    """left @ right, multiplied in the type of `right` and returned in that of `left`."""
    if suits_onednn(left, right, 2**21):
        return onednn_linear(left, right.T)
    return (left.to(right.dtype) @ right).to(left.dtype)


def suits_onednn(inputs: Tensor, weight: Tensor, least_multiplications: int) -> bool:
    """Below some size, oneDNN's cost per call outweighs its gain."""
    large = len(inputs) * weight.numel() >= least_multiplications
    float32_on_cpu = inputs.is_cpu and inputs.dtype == weight.dtype == torch.float32
    return large and float32_on_cpu and onednn_leads() and has_onednn()


@cache
def onednn_leads() -> bool:
    """torch.mm calls MKL, which is the quicker except that it uses AVX-512 on Intel's CPUs only."""
    processor = torch.cpu.get_capabilities()
    return bool(processor.get("avx512_f")) and "Intel" not in processor.get("cpu_name", "")


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """inputs @ weight.T + bias, without a gradient."""
    result: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return result


@cache
def has_onednn() -> bool:
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    inputs, weight, bias = torch.arange(6.0).view(2, 3), torch.eye(4, 3), torch.arange(4.0)
    return still_works(
        "oneDNN's product", lambda: onednn_linear(inputs, weight, bias), inputs @ weight.T + bias
    )
