"""Matrix products through the fastest kernel that PyTorch ships."""

import platform

import torch
from torch import Tensor

# For float32, torch.mm calls MKL, which leaves AVX-512 unused on AMD processors; oneDNN does not.
_HAS_ONEDNN = (
    platform.machine().lower() in ("x86_64", "amd64")
    and torch.backends.mkldnn.is_available()
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)


def suits_onednn(inputs: Tensor, weight: Tensor, least_multiplications: int) -> bool:
    """Below some size, oneDNN's cost per call outweighs its gain."""
    large = len(inputs) * weight.numel() >= least_multiplications
    return _HAS_ONEDNN and large and inputs.is_cpu and inputs.dtype == weight.dtype == torch.float32


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """inputs @ weight.T + bias, without a gradient."""
    result: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return result
