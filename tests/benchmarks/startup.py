"""What one more tiny cell adds to a real run on one core, against importing torch.

With `conda` on the path it is timed in the rules' envs too. SNAKEMAKE_CONDA_PREFIX keeps those.
"""

import shutil
import subprocess
import sys
import tempfile
from functools import partial

from tests.benchmarks.timing import against, interleaved, print_table, run
from tests.workflow.harness import environment, features_project, write_feature_file


def main(quick: bool = False) -> None:
    more, repeats = (10, 1) if quick else (100, 3)
    ways = {"This environment": ()}
    if shutil.which("conda") and not quick:
        ways["Conda envs"] = ("--sdm", "conda")
    print_table(
        f"One more tiny cell, from runs of 1 and of {1 + more}",
        ["Jobs run in", "A cell", "`import torch`", "Ratio"],
        [[way, *_one_more_cell(options, more, repeats)] for way, options in ways.items()],
    )


def _one_more_cell(options: tuple[str, ...], more: int, repeats: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        project = features_project(folder)
        write_feature_file(project.folder / "blobs.npz", rows=(64, 32, 32))
        project.change(probing={"epochs": 1, "batch_size": 64})
        _train(project, 1, options)
        tasks = {
            "few": partial(_train, project, 1, options),
            "many": partial(_train, project, 1 + more, options),
            "import": _import_torch,
        }
        times = interleaved(tasks, repeats, warm_up=False)
    cell = (times["many"] - times["few"]) / more
    ratio = against(cell / times["import"], "{:.3f}x", most=0.1)
    return [f"{cell:.3f} s", f"{times['import']:.2f} s", ratio]


def _train(project, cells: int, options: tuple[str, ...]) -> None:
    shutil.rmtree(project.folder / "results/cache/cells", ignore_errors=True)
    project.change(probing={"seeds": list(range(cells))})
    one_at_a_time = ("--resources", "gpu_shares=1")
    trained = project.run("--until", "probe_cell", *one_at_a_time, *options)
    assert len(list(project.folder.glob("results/cache/cells/**/*.parquet"))) == cells, trained.text


def _import_torch() -> None:
    """Without the interpreter's teardown, which a job skips too."""
    code = "import os, torch; os._exit(0)"
    subprocess.run([sys.executable, "-c", code], check=True, env=environment())


if __name__ == "__main__":
    run(main)
