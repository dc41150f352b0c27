"""What a job measures of itself. Snakemake's benchmarks only sample memory, and know no devices."""

import resource
import sys
from dataclasses import dataclass, field
from pathlib import Path

from frozencal.errors import InputError
from frozencal.files import PathLike, from_plain, read_json, write_json
from frozencal.findings import Finding, pack_findings
from frozencal.plan.jobs import usage_file

_LIBRARIES = (
    *("frozencal", "torch", "torchvision", "timm", "open_clip", "transformers"),
    *("numpy", "scipy", "sklearn", "pandas", "PIL"),
)


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_mb: int
    device: str
    versions: dict[str, str]  # of the libraries in its process
    notices: list[Finding] = field(default_factory=list)  # for the terminal


def measure_usage(seconds: float, notices: list[Finding]) -> Usage:
    torch, device = sys.modules.get("torch"), "cpu"
    if torch and torch.cuda.is_initialized() and torch.cuda.max_memory_allocated():
        device = torch.cuda.get_device_name()
    elif torch and torch.backends.mps.is_available() and torch.mps.driver_allocated_memory():
        device = "mps"
    loaded = [name for name in _LIBRARIES if name in sys.modules]
    versions = {name: str(sys.modules[name].__version__) for name in loaded}
    return Usage(round(seconds, 2), round(peak_megabytes()), device, versions, notices)


def peak_megabytes() -> float:
    """The most resident memory that this process has held."""
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, ru_maxrss starts from the parent's peak
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def write_usage(log: PathLike, usage: Usage) -> None:
    write_json(usage_file(log), "usage", vars(usage) | {"notices": pack_findings(usage.notices)})


def read_usage(log: PathLike) -> Usage | None:
    """The usage of the job that wrote `log`, if it is known."""
    path = usage_file(log)
    try:
        return from_plain(Usage, read_json(path, "usage"), path)
    except (OSError, InputError):
        return None
