"""Spread the jobs of one machine over its GPUs, where each would otherwise take the first."""

import fcntl
import itertools
import os
import tempfile
from pathlib import Path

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
            else:
                os.environ["CUDA_VISIBLE_DEVICES"] = gpu
                return
