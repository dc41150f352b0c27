"""Choosing a device, and recognising when it is full."""

from collections.abc import Callable

import torch

from frozencal.errors import InputError, did_you_mean

_AVAILABLE: dict[str, Callable[[], bool]] = {  # in order of preference
    "cuda": torch.cuda.is_available,
    "mps": torch.backends.mps.is_available,
    "cpu": lambda: True,
}


def pick_device(name: str = "auto") -> torch.device:
    """Return the named device; "auto" takes CUDA, else Apple's MPS, else the CPU."""
    if name == "auto":
        name = next(kind for kind, available in _AVAILABLE.items() if available())
    if name not in _AVAILABLE:
        hint = did_you_mean(name, ["auto", *_AVAILABLE])
        raise InputError(f'device: "{name}" is not one of auto, cpu, cuda, mps{hint}.')
    if not _AVAILABLE[name]():
        raise InputError(f'device: PyTorch finds no "{name}" device here. Use "device: auto".')
    return torch.device(name)


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy to the device, on CUDA without waiting. MPS could read the source after it is freed."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a smaller stack or batch could succeed. Only CUDA has its own exception for it."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    signs = ("out of memory", "can't allocate memory", "_alloc_failed")
    return isinstance(error, RuntimeError) and any(sign in str(error).lower() for sign in signs)
