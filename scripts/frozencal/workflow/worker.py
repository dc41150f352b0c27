"""One job's process: its log, its errors in a user's words, its usage, its GPU and its spare."""

import errno
import fcntl
import itertools
import os
import resource
import shutil
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterable
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, field
from pathlib import Path

from frozencal.backbones.shards import PACES, Pace
from frozencal.errors import InputError, printable
from frozencal.files import (
    CACHE,
    PathLike,
    Record,
    atomic,
    from_plain,
    read_json,
    require_unchanged_code,
    start_watching,
    write_json,
)
from frozencal.findings import Finding, FindingWarning, pack_findings
from frozencal.progress import logged_to
from frozencal.workflow import ERROR_MARK
from frozencal.workflow.jobs import current_run_plans, load_stage, stage_class
from frozencal.workflow.lost import mark_as_lost, why_lost

ON_CLUSTER_VARIABLE = "FROZENCAL_ON_CLUSTER"  # set for the jobs of a cluster's allocation


def run_job(output: str, log: str, threads: int) -> int:
    """Make `output`, and return the exit status."""
    job = current_run_plans().job(output)
    may_be_grouped = ON_CLUSTER_VARIABLE in os.environ and job.rule.endswith("_cell")

    def work() -> None:
        if job.passes_on_a_loss and (why := why_lost(*job.inputs)):
            mark_as_lost(output, why, is_folder=not Path(stage_class(job.rule).writes).suffix)
            return
        if job.takes_device:
            claim_gpu()
        run_stage(job.rule, output, threads, job.arguments)
        if may_be_grouped:
            _copy(Path(output), spare_file(output))

    if may_be_grouped and spare_file(output).exists():
        _copy(spare_file(output), Path(output))
        return 0
    return run_logged(log, work)


def run_stage(rule: str, output: str, threads: int, arguments: Record) -> None:
    load_stage(rule, arguments | {"threads": threads}).run(output)


def run_logged(log: PathLike, work: Callable[[], object]) -> int:
    """Do `work` as the job of this process, and return its exit status."""
    started, status = time.monotonic(), 1
    notices: list[Finding] = []

    def show_warning(message: Warning | str, *_: object) -> None:
        print(f"Warning: {printable(message)}")
        if isinstance(message, FindingWarning):
            notices.append(message.finding)

    with (
        suppress(OSError),  # closing the log on a full disk
        open(log, "w", buffering=1, encoding="utf-8") as file,
        redirect_stdout(file),
        redirect_stderr(sys.stderr if sys.stderr.isatty() else file),  # progress bars need one
        logged_to(file),
    ):
        warnings.showwarning = show_warning  # type: ignore[assignment]
        try:
            start_watching()
            work()
            require_unchanged_code()
            _write_usage(log, _measure_usage(time.monotonic() - started, notices))
            status = 0
        except Exception as error:
            _tell(printable(_in_users_words(error) or traceback.format_exc()))
    return status


def read_error(log: PathLike) -> str:
    text = Path(log).read_text("utf-8", "replace") if Path(log).is_file() else ""
    return text.partition(ERROR_MARK)[2].strip()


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
        print(ERROR_MARK + message, flush=True)
    except OSError:  # the disk is too full even for the log
        os.write(2, f"{message}\n".encode())


# What a job measures of itself. Snakemake's benchmarks only sample memory, and know no devices.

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
    paces: list[Pace] = field(default_factory=list)


def usage_file(log: str | Path) -> Path:
    """Where the job that writes `log` notes its time, memory, device and library versions."""
    return Path(log).with_suffix(".usage.json")


def _measure_usage(seconds: float, notices: list[Finding]) -> Usage:
    torch, device = sys.modules.get("torch"), "cpu"
    if torch and torch.cuda.is_initialized() and torch.cuda.max_memory_allocated():
        device = torch.cuda.get_device_name()
    elif torch and torch.backends.mps.is_available() and torch.mps.driver_allocated_memory():
        device = "mps"
    loaded = [name for name in _LIBRARIES if name in sys.modules]
    versions = {name: str(sys.modules[name].__version__) for name in loaded}
    return Usage(round(seconds, 2), round(peak_megabytes()), device, versions, notices, PACES)


def peak_megabytes() -> float:
    """The most resident memory that this process has held."""
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, ru_maxrss starts from the parent's peak
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _write_usage(log: PathLike, usage: Usage) -> None:
    packed = {"notices": pack_findings(usage.notices), "paces": [*map(vars, usage.paces)]}
    write_json(usage_file(log), "usage", vars(usage) | packed)


def read_usage(log: PathLike) -> Usage | None:
    """The usage of the job that wrote `log`, if it is known."""
    path = usage_file(log)
    try:
        return from_plain(Usage, read_json(path, "usage"), path)
    except (OSError, InputError):
        return None


# The jobs of one machine spread over its GPUs, where each would otherwise take the first.

_WSL_DRIVERS = Path("/usr/lib/wsl/lib")  # WSL has no file for each card, so it counts as one


def visible_gpus() -> list[str]:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        cards = [*Path("/dev").glob("nvidia[0-9]*")] or [*_WSL_DRIVERS.glob("libcuda.so")]
        return [str(index) for index in range(len(cards))]
    return [gpu.strip() for gpu in listed.split(",") if gpu.strip() not in {"", "-1"}]


def claim_gpu() -> None:
    """Keep this process to the GPU with the fewest jobs. Call it before CUDA starts."""
    gpus = visible_gpus()
    if len(gpus) < 2:
        return
    places = Path(tempfile.gettempdir(), f"frozencal-gpus-{os.getuid()}")
    places.mkdir(exist_ok=True)
    for place in itertools.count():
        for gpu in gpus:
            # The lock lasts as long as the process, however that ends.
            lock = os.open(places / f"{gpu.replace('/', '_')}.{place}", os.O_CREAT | os.O_WRONLY)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(lock)
            except OSError:  # the file system has no locks, so the choice is left to chance
                os.environ["CUDA_VISIBLE_DEVICES"] = gpus[os.getpid() % len(gpus)]
                return
            else:
                os.environ["CUDA_VISIBLE_DEVICES"] = gpu
                return


# When one job of a cluster's group fails, Snakemake deletes the outputs of all the others.
# So there a finished cell has a second copy.

SPARES = f"{CACHE}/spares"


def spare_file(output: str) -> Path:
    return Path(SPARES, Path(output).relative_to(CACHE))


def drop_unneeded_spares(outputs: Iterable[str]) -> None:
    """Once a run has ended, an output that is still there needs no spare."""
    if Path(SPARES).exists():
        for output in outputs:
            if Path(output).is_relative_to(CACHE) and Path(output).exists():
                spare_file(output).unlink(missing_ok=True)


def _copy(source: Path, destination: Path) -> None:
    with atomic(destination) as partial:
        shutil.copyfile(source, partial)
