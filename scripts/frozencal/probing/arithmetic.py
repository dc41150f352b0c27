"""The sweep's matrix product and Adam update, each through the fastest kernel PyTorch ships."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

# For float32, torch.mm calls MKL, which leaves AVX-512 unused on AMD processors; oneDNN does not.
_HAS_ONEDNN = (
    platform.machine().lower() in ("x86_64", "amd64")
    and torch.backends.mkldnn.is_available()
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)
_WORTH_ONEDNN = 2**21  # multiplications; below this its cost per call outweighs the gain


def product(left: Tensor, right: Tensor) -> Tensor:
    """left @ right, multiplied in the type of `right` and returned in that of `left`."""
    large = len(left) * right.numel() >= _WORTH_ONEDNN
    if _HAS_ONEDNN and large and right.is_cpu and right.dtype == left.dtype == torch.float32:
        result: Tensor = torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")
        return result
    return (left.to(right.dtype) @ right).to(left.dtype)


def adam_update(
    weights: Tensor,
    gradient: Tensor,
    moments: tuple[Tensor, Tensor],
    step: Tensor,
    rate: float,
    weight_decay: float,
) -> None:
    """One step in place, by the kernel of torch.optim.Adam(fused=True), which is slow to import."""
    torch._fused_adam_(
        [weights], [gradient], [moments[0]], [moments[1]], [], [step],
        lr=rate, beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=weight_decay,
        amsgrad=False, maximize=False,
    )  # fmt: skip


@contextmanager
def tuned_cpu() -> Iterator[None]:
    """Avoid two slow paths of the CPU: fresh pages for each temporary, and denormal numbers."""
    # glibc hands large freed blocks back to the system, until it has seen one this large freed.
    torch.empty(31 * 2**20, dtype=torch.uint8)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
