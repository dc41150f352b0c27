"""The sweep's matrix product and Adam update, each through the fastest kernel PyTorch ships."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from frozencal.training.products import onednn_linear, suits_onednn


def product(left: Tensor, right: Tensor) -> Tensor:
    """left @ right, multiplied in the type of `right` and returned in that of `left`."""
    if suits_onednn(left, right, 2**21):
        return onednn_linear(left, right.T)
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
