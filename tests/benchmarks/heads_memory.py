"""The memory that `CalibratedProbe().fit` takes with many classes, and with many rows."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from frozencal import CalibratedProbe
from tests.benchmarks.scaling import MEGABYTE, peak_growth
from tests.benchmarks.timing import against, print_table, run


def gaussian_classes(rows: int, width: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    random, labels = np.random.default_rng(0), np.arange(rows) % classes
    centres = random.standard_normal((classes, width), np.float32) * (5 / width**0.5)
    values = random.standard_normal((rows, width), np.float32)
    for label, centre in enumerate(centres):
        values[label::classes] += centre
    return values, labels


def measure(rows: int, width: int, classes: int) -> list[object]:
    CalibratedProbe().fit(*gaussian_classes(60, 4, 3))  # loads the libraries
    values, labels = gaussian_classes(rows, width, classes)
    probe, start = CalibratedProbe(), time.process_time()
    grown = peak_growth(lambda: probe.fit(values, labels)) / MEGABYTE
    size = values.nbytes / MEGABYTE
    return [
        *(f"{rows:,}", width, f"{classes:,}", f"{size:.0f}"),
        against(grown, "{:.0f}", most=probe.memory_mb + size),
        f"{time.process_time() - start:.0f}",
    ]


def main(quick: bool = False) -> None:
    cases = (
        [(1600, 64, 100), (20_000, 64, 10)] if quick else [(16_000, 512, 1000), (500_000, 768, 10)]
    )
    fresh = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, mp_context=fresh, max_tasks_per_child=1) as pool:
        print_table(
            "Growth of the process while fitting: the budget plus one copy of the features at most",
            ["Rows", "Features", "Classes", "Features, MB", "Growth, MB", "CPU seconds"],
            pool.map(measure, *zip(*cases, strict=True)),
        )


if __name__ == "__main__":
    run(main)
