"""The file of a probe cell: a row for each configuration."""

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from frozencal.findings import pack_findings, unpack_findings
from frozencal.records.cells import TRIAL_SCORES, Cell, Trial
from frozencal.records.heads import Head, Run
from frozencal.storage.files import PathLike
from frozencal.storage.records import from_plain, to_plain
from frozencal.storage.tables import read_table, write_table

_COUNTERS = ("epoch", "epochs_run", "diverged", "peak_accuracy")


def write_cell(path: PathLike, cell: Cell) -> None:
    """Heads that the cell keeps go in the column `heads`, in the row of their configuration."""
    rows = [
        {
            "params": json.dumps(trial.params),
            **{name: getattr(trial, name) for name in _COUNTERS},
            **{f"val_{name}": trial.scores[name] for name in TRIAL_SCORES},
            "heads": [_packed(head) for head in cell.heads if head.run.params == trial.params],
        }
        for trial in cell.trials
    ]
    metadata = {
        "variant": cell.variant,
        "method": cell.method,
        "folds_of_seeds": list(cell.folds_of_seeds.items()),
        "select_on": cell.select_on,
        "val_class_counts": list(cell.val_class_counts),
        "epochs": cell.epochs,
        "warnings": pack_findings(cell.warnings),
    }
    write_table(path, "cell", pa.Table.from_pylist(rows), metadata)


def read_cell(path: PathLike) -> Cell:
    table, metadata = read_table(path, "cell")
    rows, counts = table.to_pylist(), metadata["val_class_counts"]
    # Release 0.1.0 wrote one seed and fold, and no epochs, heads or warnings.
    seeds = metadata.get("folds_of_seeds") or [(metadata["seed"], metadata["fold"])]
    trials = [
        Trial(
            json.loads(row["params"]),
            {name: row[f"val_{name}"] for name in TRIAL_SCORES},
            **{name: row[name] for name in _COUNTERS if name in row},
        )
        for row in rows
    ]
    return Cell(
        variant=metadata["variant"],
        method=metadata["method"],
        folds_of_seeds=dict(seeds),
        select_on=metadata["select_on"],
        val_class_counts=counts,
        trials=trials,
        epochs=metadata.get("epochs", 0),
        heads=[_unpacked(each, len(counts), path) for row in rows for each in row.get("heads", [])],
        warnings=unpack_findings(metadata.get("warnings", [])),
    )


def _packed(head: Head) -> Sequence[bytes]:
    values = np.column_stack([head.weight, head.bias]).astype("<f4")
    return [json.dumps(to_plain(head.run)).encode(), values.tobytes()]


def _unpacked(packed: Sequence[bytes], classes: int, path: PathLike) -> Head:
    values = np.frombuffer(packed[1], "<f4").reshape(classes, -1)
    return Head(from_plain(Run, json.loads(packed[0]), path), values[:, :-1], values[:, -1])
