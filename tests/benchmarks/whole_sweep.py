"""V1's grid for two seeds, from the command to the report, against a plain loop on all cores.

The loop is timed on a few epochs, and scaled to the epochs that the workflow's cells ran.
"""

import tempfile
from pathlib import Path

import numpy as np

from frozencal.features import read_features
from frozencal.probing.selection import read_cell
from tests.benchmarks.sweep import BATCH, default_probing, plain_loops, write_synthetic
from tests.benchmarks.timing import against, interleaved, print_table, run, seconds
from tests.workflow.harness import Project

LOOP_EPOCHS = 4


def main(quick: bool = False) -> None:
    rows, epochs = (2304, 1) if quick else (45_000, default_probing()["epochs"])
    probing = {"settings": ["blobs/precomputed"], "methods": ["v1"], "variants": ["1L"]}
    probing |= {"seeds": [42, 123], "epochs": epochs, "batch_size": BATCH, "select_on": "ece"}
    config = {"name": "mine", "datasets": {"blobs": {"features": "blobs.npz"}}, "probing": probing}
    with tempfile.TemporaryDirectory() as folder:
        project = Project(folder, config)
        files = write_synthetic(Path(folder), rows, 768, 10)
        _write_archive(project.folder / "blobs.npz", *map(read_features, files))
        loops = plain_loops(files, LOOP_EPOCHS)
        del loops["loader"]
        loop_times = [*interleaved(loops).values()]
        whole = seconds(project.run)
        loop_times += interleaved(loops).values()
        cells = map(read_cell, project.folder.glob("results/cache/cells/**/*.parquet"))
        epochs_run = sum(trial.epochs_run for cell in cells for trial in cell.trials)
    plain = min(loop_times) / LOOP_EPOCHS * epochs_run
    print_table(
        f"V1's 150 configurations and two seeds on {rows:,} rows of 768 features, 10 classes",
        ["Command to report", "Plain loop, training only", "Ratio"],
        [[f"{whole:.0f} s", f"{plain:.0f} s", against(plain / whole, "{:.1f}x", least=10)]],
    )


def _write_archive(path: Path, train, val) -> None:
    """The test set is a copy of validation with a little noise, since only its size matters."""
    test = val.values + np.random.default_rng(1).normal(0, 0.5, val.values.shape).astype(np.float32)
    labels = {"train_y": train.examples.labels, "val_y": val.examples.labels}
    np.savez(
        path, train_x=train.values, val_x=val.values, test_x=test, test_y=labels["val_y"], **labels
    )


if __name__ == "__main__":
    run(main)
