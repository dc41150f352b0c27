"""A whole run on 2,000 rows of 8,000 features, against the same run on 800.

The methods are those of `images=`. Each run starts from an empty cache, and has two cores.
"""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from frozencal.config.loading import preset
from frozencal.workflow.costs import megabytes_allowed
from frozencal.workflow.worker import read_usage
from tests.benchmarks.heads_memory import gaussian_classes
from tests.benchmarks.timing import against, print_table, run, seconds
from tests.workflow.harness import features_project


class Outcome(NamedTuple):
    seconds: float
    memory: list[tuple[float, str]]  # each job's peak over its request, and its name


def whole_run(folder: Path, rows: int, width: int) -> Outcome:
    project = features_project(folder / str(width))
    probing = preset("own_images")["probing"] | {"settings": project.config["probing"]["settings"]}
    project.config = {key: project.config[key] for key in ("name", "datasets")}
    project.change(probing=probing)
    values, labels = gaussian_classes(rows, width, classes=10)
    np.savez(project.folder / "blobs.npz", x=values, y=labels)
    taken = seconds(project.run)
    memory = [
        (used.peak_mb / megabytes_allowed(job, on_gpu=False), f"{job.rule} {job.label}")
        for job in project.plan().jobs
        if (used := read_usage(str(project.folder / job.log)))
    ]
    return Outcome(taken, memory)


def main(quick: bool = False) -> None:
    rows, widths = (200, (80, 800)) if quick else (2000, (800, 8000))
    with tempfile.TemporaryDirectory() as folder:
        narrow, wide = (whole_run(Path(folder), rows, width) for width in widths)
    share, job = max(wide.memory)
    print_table(
        f"A run on {rows:,} rows",
        [*(f"{width:,} features" for width in widths), "Ratio", "Most of a memory request", "By"],
        [
            [
                *(f"{each.seconds:.0f} s" for each in (narrow, wide)),
                against(wide.seconds / narrow.seconds, "{:.1f}x", most=5),
                against(share, "{:.0%}", most=1),
                job,
            ]
        ],
    )


if __name__ == "__main__":
    run(main)
