"""Time the analysis of the probing paper's whole experiment, on simulated predictions."""

import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from threadpoolctl import threadpool_limits

from frozencal.analysis.tables import write_tables
from frozencal.probing.selection import select
from tests.benchmarks.timing import against, print_table, run
from tests.simulated import (
    DEFAULTS,
    PAPER_SETTINGS,
    PAPER_SIZES,
    SETTINGS,
    Simulation,
    analyse,
    make_study,
)

PROCESSES = 2
TARGET_MINUTES = 10


def fabricate(study: dict, seeds: list[int]) -> list[Path]:
    classes, val_rows, test_rows = PAPER_SIZES[study["dataset"]]
    simulation = Simulation([str(label) for label in range(classes)], val_rows, test_rows, seeds)
    return simulation.probes(study, DEFAULTS["probing"]["methods"])


def analyse_on_one_thread(study: dict, cells: list[Path]) -> None:
    with threadpool_limits(1):
        select(cells, study["files"]["selection"], guard="twice_chance")
        analyse(study)


def main(quick: bool = False) -> None:
    settings = PAPER_SETTINGS[:2] if quick else PAPER_SETTINGS
    settings = sorted(settings, key=lambda setting: -PAPER_SIZES[setting[0]][0])  # longest first
    seeds = DEFAULTS["probing"]["seeds"][: 2 if quick else None]
    with (
        tempfile.TemporaryDirectory() as folder,  # about 8 GB of logits
        ProcessPoolExecutor(PROCESSES, get_context("spawn")) as pool,
    ):
        studies = [make_study(folder, *setting) for setting in settings]
        cells = list(pool.map(fabricate, studies, [seeds] * len(studies)))
        start = time.perf_counter()
        list(pool.map(analyse_on_one_thread, studies, cells))
        write_tables(studies, Path(folder, "tables"), settings=SETTINGS)
        minutes = (time.perf_counter() - start) / 60
    shown = against(minutes, "{:.1f}", most=TARGET_MINUTES)
    print_table(
        "Analysis, from cells and logits to tables",
        ["Settings", "Runs", "Processes", "Minutes"],
        [[len(studies), f"{sum(map(len, cells)):,}", PROCESSES, shown]],
    )


if __name__ == "__main__":
    run(main)
