"""What surrounds every job: its log, its GPU, and errors in a user's words."""

import errno
import json
import os
import resource
import site
import sys
import time
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

from frozencal.errors import InputError
from frozencal.runtime.gpus import claim_gpu
from frozencal.storage.files import PathLike, Record
from frozencal.storage.freshness import require_unchanged_code, start_watching

BAD_INPUT_STATUS = 65

_ERROR_MARK = "Stopped: "
_USAGE_MARK = "Usage: "
_LIBRARIES = (
    *("frozencal", "torch", "torchvision", "timm", "open_clip", "transformers"),
    *("numpy", "scipy", "sklearn", "pandas", "PIL"),
)


@contextmanager
def job(log: PathLike, *, gpu: bool = False) -> Iterator[None]:
    """Run the block as a job, and end the process with it."""
    started, status = time.monotonic(), 0
    with (
        open(log, "w", buffering=1, encoding="utf-8") as file,
        redirect_stdout(file),
        redirect_stderr(sys.stderr if sys.stderr.isatty() else file),  # progress bars need one
    ):
        warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}")
        try:
            forget_host_packages()
            start_watching()
            if gpu:
                claim_gpu()
            yield
            require_unchanged_code()
            print(_USAGE_MARK + json.dumps(_usage(time.monotonic() - started)))
        except Exception as error:
            cause = _in_users_words(error)
            status = BAD_INPUT_STATUS if cause else 1
            _tell(cause or traceback.format_exc())
        # Tearing torch down takes longer than many a cell, and every file is closed by now.
        os._exit(status)


def forget_host_packages() -> None:
    """Snakemake puts its own packages on a conda job's path, though built for another Python.

    Libraries would find optional imports there, as transformers does scikit-learn, and crash.
    """
    if Path(sys.prefix, "conda-meta").is_dir():
        own = {*site.getsitepackages(), site.getusersitepackages()}
        sys.path[:] = [p for p in sys.path if p in own or Path(p).name != "site-packages"]


def read_error(log: PathLike) -> str:
    return _after(_ERROR_MARK, log)


def read_usage(log: PathLike) -> Record | None:
    try:
        usage: Record = json.loads(_after(_USAGE_MARK, log))
    except ValueError:
        return None
    return usage


def _after(mark: str, log: PathLike) -> str:
    text = Path(log).read_text("utf-8", "replace") if Path(log).is_file() else ""
    return text.partition(mark)[2].strip()


def _in_users_words(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError) and error.errno in {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}:
        return (
            f"There is no room on the disk for {error.filename or 'a result'}. Free some space "
            "(`snakemake clean` removes unused results) and run again; finished work is kept."
        )
    return ""


def _tell(message: str) -> None:
    try:
        print(_ERROR_MARK + message, flush=True)
    except OSError:  # the disk is too full even for the log
        os.write(2, f"{message}\n".encode())


def peak_megabytes() -> float:
    """The most resident memory that this process has held."""
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, ru_maxrss starts from the parent's peak
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _usage(seconds: float) -> Record:
    torch, device = sys.modules.get("torch"), "cpu"
    if torch and torch.cuda.is_initialized():
        device = torch.cuda.get_device_name()
    elif torch and torch.backends.mps.is_available() and torch.mps.driver_allocated_memory():
        device = "mps"
    loaded = [name for name in _LIBRARIES if name in sys.modules]
    return {
        "seconds": round(seconds, 2),
        "peak_mb": round(peak_megabytes()),
        "device": device,
        "versions": {name: str(sys.modules[name].__version__) for name in loaded},
    }
