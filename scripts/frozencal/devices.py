"""Where and how torch computes: the device, its settings, its memory and its fastest kernels."""

import platform
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

from frozencal.arrays import Array
from frozencal.errors import InputError, did_you_mean
from frozencal.findings import Finding, warn

# Choosing a device.

_AVAILABLE: dict[str, Callable[[], bool]] = {  # in order of preference
    "cuda": torch.cuda.is_available,
    "mps": torch.backends.mps.is_available,
    "cpu": lambda: True,
}
_OLDER_BUILD = "install a build of PyTorch for CUDA 12.6, as pytorch.org/get-started explains."


def pick_device(name: str = "auto") -> torch.device:
    """Return the named device; "auto" takes CUDA, else Apple's MPS, else the CPU."""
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


# PyTorch's settings are global. Each is changed for a while, and then left as the caller had it.

# From the general to the particular. A switch follows the one above it, unless it was set itself.
_PRECISION_SWITCHES: tuple[Any, ...] = (
    torch.backends,
    torch.backends.cudnn,
    torch.backends.cudnn.conv,  # type: ignore[attr-defined]
    torch.backends.cuda.matmul,
    torch.backends.mkldnn.conv,  # type: ignore[attr-defined]
    torch.backends.mkldnn.matmul,  # type: ignore[attr-defined]
)


@contextmanager
def repeatable(device: torch.device, tf32: bool = False) -> Iterator[torch.device]:
    """Compute in full float32 with fixed convolution kernels, whatever the caller has set.

    On CUDA, `tf32` lets products and convolutions round their inputs to 10 bits.
    """
    precision = "tf32" if tf32 and device.type == "cuda" else "ieee"
    # The older `allow_tf32` and `cudnn.flags` raise once a program has used `fp32_precision`.
    wanted: list[tuple[Any, str, object]] = [
        *((switch, "fp32_precision", precision) for switch in _PRECISION_SWITCHES),
        (torch.backends.cudnn, "deterministic", True),
        (torch.backends.cudnn, "benchmark", False),
    ]
    with ExitStack() as undo:
        for owner, name, value in wanted:
            # Setting a switch that follows another would end that for good.
            if (before := getattr(owner, name)) != value:
                setattr(owner, name, value)
                undo.callback(setattr, owner, name, before)
        yield device


@contextmanager
def tuned_cpu() -> Iterator[None]:
    """Avoid fresh pages for each temporary, and denormal numbers."""
    # glibc hands large freed blocks back to the system, until it has seen one this large freed.
    torch.empty(31 * 2**20, dtype=torch.uint8)
    was_flushing = sys.float_info.min / 2 == 0  # PyTorch has no way to ask
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)


# Tensors in memory.

_OUT_OF_MEMORY_SIGNS = (
    "out of memory",
    "can't allocate memory",
    "not enough memory",  # the CPU, on Windows
    "bad_alloc",
    "_alloc_failed",  # cuBLAS and cuDNN
    "invalid buffer size",  # MPS, for one tensor that is too large
)


def shared_tensor(array: Array) -> Tensor:
    """A tensor on the array's memory, which may be a read-only map of a file. Never write to it."""
    with warnings.catch_warnings(action="ignore"):
        return torch.from_numpy(array)


def memory_format(device: torch.device) -> torch.memory_format:
    """Channels last is quicker, but several of MPS's kernels give wrong results in it."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy to the device, on CUDA without waiting. MPS could read the source after it is freed."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a smaller stack or batch could succeed. Only CUDA has its own exception for it."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    text = str(error).lower()
    return isinstance(error, RuntimeError) and any(sign in text for sign in _OUT_OF_MEMORY_SIGNS)


# The fastest kernels that PyTorch ships.


def cpu_has_bfloat16() -> bool:
    """Whether it multiplies bfloat16 in hardware. Emulation is slower than float32."""
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def still_works(name: str, example: Callable[[], Tensor], expected: Tensor) -> bool:
    """Whether `example` runs, and gives what the plain code gave."""
    try:
        if torch.allclose(example(), expected):
            return True
        problem = "gives another result"
    except (AttributeError, RuntimeError, TypeError) as error:
        problem = f"fails with {type(error).__name__}"
    version = torch.__version__
    warn(Finding("kernel_replaced", version=version, kernel=name, problem=problem), stacklevel=2)
    return False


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


def matmul_rate(device: torch.device) -> float:
    """The best rate of a few products, in FLOP/s."""
    size = 1536 if device.type == "cpu" else 4096
    matrix = torch.rand(size, size, device=device)
    times = []
    for _ in range(12):  # other work on the machine slows some of them
        started = time.perf_counter()
        product(matrix, matrix)[0, 0].item()  # reading a value waits for the device
        times.append(time.perf_counter() - started)
    return 2 * size**3 / min(times)
