"""What a practitioner would pick, scikit-learn's LogisticRegression, beside our CE probe.

Both get a temperature fitted on validation, and are scored on test.
"""

import contextlib
import io
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from frozencal import ece, fit_temperature
from frozencal.probing.cell import run_cell
from frozencal.probing.fit import fit_selected
from frozencal.probing.selection import select
from frozencal.storage.heads import read_heads
from tests.benchmarks.sweep import DEVICE, default_grids
from tests.benchmarks.timing import interleaved, print_table, run
from tests.unit.probing.plain import write_set

ARCHIVES = ("cifar10_resnet56.npz", "cifar10_dinov2_b14.npz")
RECIPE = {
    "epochs": 25,
    "batch_size": "auto",
    "patience": 5,
    "weight_decay": 1e-4,
    "select_on": "auto",
}
Split = tuple[np.ndarray, np.ndarray]


def logistic_regression(train: Split, val: Split, test: np.ndarray) -> np.ndarray:
    model = LogisticRegression(max_iter=1000).fit(*train)
    temperature = fit_temperature(model.decision_function(val[0]), val[1])
    return model.decision_function(test) / temperature


def probe(files: list[Path], val: Split, test: np.ndarray) -> np.ndarray:
    """As the workflow does it for one seed: sweep the learning rates, select, retrain, scale."""
    cell, selection, heads = (files[0].with_name(name) for name in ("cell", "selection", "heads"))
    grid, shared = default_grids()["ce"], {"recipe": RECIPE, "device": DEVICE}
    with contextlib.redirect_stdout(io.StringIO()):
        run_cell(*files, cell, variant="1L", method="ce", seed=42, grid=grid, **shared)
        select([cell], selection, guard="balanced_accuracy")
        fit_selected(*files, selection, heads, **shared)
    (head,) = read_heads(heads).heads
    return head.logits(test) / fit_temperature(head.logits(val[0]), val[1])


def compare(archive: Path, folder: Path, quick: bool) -> list[list[str]]:
    data = np.load(archive)
    train, val, (test, labels) = (
        (data[f"{split}_x"].astype(np.float32), data[f"{split}_y"])
        for split in ("train", "val", "test")
    )
    head = (data["head_weight"], data["head_bias"]) if "head_weight" in data else None
    files = [
        write_set(folder / name, *split, classes=labels.max() + 1, head=head)
        for name, split in {"train": train, "val": val}.items()
    ]
    contestants = {
        "LogisticRegression + TS, one C": partial(logistic_regression, train, val, test),
        "ce_ts, six learning rates": partial(probe, files, val, test),
    }
    logits = {name: task() for name, task in contestants.items()}
    times = interleaved(contestants, 1 if quick else 3, warm_up=False)
    return [
        [
            *(archive.stem, name, f"{times[name]:.2f}"),
            f"{(found.argmax(1) == labels).mean():.2%}",
            f"{ece(softmax(found, axis=1), labels):.2%}",
        ]
        for name, found in logits.items()
    ]


def main(quick: bool = False) -> None:
    if not (source := os.environ.get("FROZENCAL_TEST_DATA")):
        print("\nSkipped logistic regression: set FROZENCAL_TEST_DATA to the real features.")
        return
    with tempfile.TemporaryDirectory() as name:
        rows = [row for each in ARCHIVES for row in compare(Path(source, each), Path(name), quick)]
    print_table(
        "Logistic regression and our probe, each with temperature scaling",
        ["Features", "Method", "Seconds", "Test accuracy", "Test ECE"],
        rows,
    )


if __name__ == "__main__":
    run(main)
