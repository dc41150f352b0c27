"""Time the analysis of the probing paper's whole experiment, on simulated predictions."""

import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from threadpoolctl import threadpool_limits

from frozencal.analysis.studies import StudyEntry
from tests.benchmarks.timing import against, print_table, run
from tests.simulated import (
    DEFAULTS,
    PAPER_SETTINGS,
    PAPER_SIZES,
    Simulation,
    analyse,
    make_study,
    tables_of_studies,
)

PROCESSES = 2
TARGET_MINUTES = 10


def fabricate(study: StudyEntry, seeds: list[int]) -> None:
    classes, val_rows, test_rows = PAPER_SIZES[study.dataset]
    simulation = Simulation([str(label) for label in range(classes)], val_rows, test_rows, seeds)
    simulation.probes(study, DEFAULTS["probing"]["methods"])


def analyse_on_one_thread(study: StudyEntry) -> None:
    with threadpool_limits(1):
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
        list(pool.map(fabricate, studies, [seeds] * len(studies)))
        start = time.perf_counter()
        list(pool.map(analyse_on_one_thread, studies))
        tables = tables_of_studies(studies)
        minutes = (time.perf_counter() - start) / 60
    shown = against(minutes, "{:.1f}", most=TARGET_MINUTES)
    print_table(
        "Analysis, from logits to tables",
        ["Settings", "Scored runs", "Processes", "Minutes"],
        [[len(studies), f"{len(tables.frames['probing']):,}", PROCESSES, shown]],
    )


if __name__ == "__main__":
    run(main)
