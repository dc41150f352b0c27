"""Choosing a device, and recognising when it is full."""

import re
from collections.abc import Callable

import torch

from frozencal.errors import InputError, did_you_mean
from frozencal.findings import Finding, warn

_AVAILABLE: dict[str, Callable[[], bool]] = {  # in order of preference
    "cuda": torch.cuda.is_available,
    "mps": torch.backends.mps.is_available,
    "cpu": lambda: True,
}
_OLDER_BUILD = "install a build of PyTorch for CUDA 12.6, as pytorch.org/get-started explains."


def pick_device(name: str = "auto", tf32: bool = False) -> torch.device:
    """Return the named device; "auto" takes CUDA, else Apple's MPS, else the CPU.

    On CUDA, `tf32` lets float32 products and convolutions round their inputs to 10 bits.
    """
    if name not in {"auto", *_AVAILABLE}:
        hint = did_you_mean(name, ["auto", *_AVAILABLE])
        raise InputError(f'device: "{name}" is not one of auto, cpu, cuda, mps{hint}.')
    if name in {"auto", "cuda"} and (problem := _why_cuda_is_unusable()):
        if name == "cuda":
            raise InputError(f"device: {problem}")
        warn(Finding("running_on_cpu", cause=problem), stacklevel=2)
        name = "cpu"
    if name == "auto":
        name = next(kind for kind, available in _AVAILABLE.items() if available())
    if not _AVAILABLE[name]():
        raise InputError(f'device: PyTorch finds no "{name}" device here. Use "device: auto".')
    if name == "cuda":
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
    return torch.device(name)


def _why_cuda_is_unusable() -> str:
    """The cause and the fix, if there is an NVIDIA GPU that this build of PyTorch cannot use."""
    if not torch.version.cuda:
        return ""
    build = f"PyTorch {torch.__version__}, built for CUDA {torch.version.cuda}"
    if not _AVAILABLE["cuda"]():
        if not torch.cuda.device_count():  # asks the driver's own library, which any version has
            return ""
        return (
            f"The NVIDIA driver cannot run {build}; most likely it is too old. Update it "
            f"(CUDA 13 needs driver 580), or {_OLDER_BUILD}"
        )
    major, minor = torch.cuda.get_device_capability()
    built_for = [int(re.sub(r"\D", "", name)) for name in torch.cuda.get_arch_list()]
    if built_for and 10 * major + minor < min(built_for):
        card = f"{torch.cuda.get_device_name()} (compute capability {major}.{minor})"
        return f"The {card} is too old for {build}. Use a newer card, or {_OLDER_BUILD}"
    return ""


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy to the device, on CUDA without waiting. MPS could read the source after it is freed."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a smaller stack or batch could succeed. Only CUDA has its own exception for it."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    signs = ("out of memory", "can't allocate memory", "_alloc_failed")
    return isinstance(error, RuntimeError) and any(sign in str(error).lower() for sign in signs)
