"""Keeping the CPU off its slow paths."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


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
