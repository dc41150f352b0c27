"""How a cell's time and memory grow with the rows, classes and configurations."""

import multiprocessing
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import torch

from tests.benchmarks.sweep import DEVICE, Files, cell, write_synthetic
from tests.benchmarks.timing import against, interleaved, print_table, run

MEGABYTE = 1e6
BUDGET_MB = 300


def grid_of(configurations: int) -> dict[str, list[float]]:
    gammas = np.linspace(1, 5, configurations // 2).tolist()
    return {"lr": [1e-3, 3e-3], "gamma": gammas, "tau": [2]}


def one_epoch(files: Files, configurations: int) -> None:
    cell(files, "v1", grid_of(configurations), 1, memory_mb=BUDGET_MB)


def growth_mb(tiny: Files, files: Files, configurations: int) -> float:
    """How far a cell raises a fresh process's memory, mapped files included, or else the GPU's."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_growth, tiny, files, configurations).result() / MEGABYTE


def _growth(tiny: Files, files: Files, configurations: int) -> int:
    one_epoch(tiny, 2)  # loads the libraries
    if DEVICE == "cuda":
        one_epoch(files, configurations)
        return torch.cuda.max_memory_allocated()
    return peak_growth(partial(one_epoch, files, configurations))


def peak_growth(task: Callable[[], object]) -> int:
    """In bytes of this process's resident memory."""
    process, done = psutil.Process(), threading.Event()
    resident = [process.memory_info().rss]

    def watch() -> None:  # a child's ru_maxrss would start from its parent's
        while not done.wait(0.002):
            resident.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    task()
    done.set()
    return max(resident) - resident[0]


def size_mb(files: Files) -> float:
    return sum(path.stat().st_size for path in files) / MEGABYTE


def main(quick: bool = False) -> None:
    rows, width, classes, configurations = (2048, 64, 10, 4) if quick else (18_432, 768, 10, 60)
    with tempfile.TemporaryDirectory() as name:
        synthetic = partial(write_synthetic, Path(name))
        tiny, base = synthetic(90, 8, 3), synthetic(rows, width, classes)
        cases = {
            "base": (base, configurations),
            "10x the rows": (synthetic(10 * rows, width, classes), configurations),
            "10x the classes": (synthetic(rows, width, 10 * classes), configurations),
            "10x the configurations": (base, 10 * configurations),
        }
        tasks = {label: partial(one_epoch, *case) for label, case in cases.items()}
        tasks["base"]()
        times = interleaved(tasks, 1 if quick else 3, warm_up=False)
        print_table(
            f"One epoch of V1 from {rows:,} rows, {width} features, {classes} classes and "
            f"{configurations} configurations, {DEVICE}",
            ["Change", "Time", "MB beyond the features"],
            [
                [
                    *(label, against(times[label] / times["base"], "{:.1f}x", most=12)),
                    against(growth_mb(tiny, *case) - size_mb(case[0]), "{:.0f}", most=BUDGET_MB),
                ]
                for label, case in list(cases.items())[1:]
            ],
        )
        many = 20_000 if quick else 500_000
        files = synthetic(many, 768, classes)
        grown, size = growth_mb(tiny, files, 6), size_mb(files)
        print_table(
            f"Memory of a cell on {many:,} rows of 768 features",
            ["Features, MB", "Growth of the process, MB", "Copies", "Target"],
            [[f"{size:.0f}", f"{grown:.0f}", f"{grown / size:.2f}", "one, plus working memory"]],
        )


if __name__ == "__main__":
    run(main)
