"""Keeping the CPU off its slow paths."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def cpu_has_bfloat16() -> bool:
    """Whether it multiplies bfloat16 in hardware. Emulation is slower than float32."""
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


@contextmanager
def tuned_cpu() -> Iterator[None]:
    """Avoid fresh pages for each temporary, and denormal numbers."""
    # glibc hands large freed blocks back to the system, until it has seen one this large freed.
    torch.empty(31 * 2**20, dtype=torch.uint8)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
