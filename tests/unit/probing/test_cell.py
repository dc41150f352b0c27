import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import frozencal
from frozencal.probing.cell import run_cell
from frozencal.probing.fit import fit_selected
from frozencal.storage.features import read_features
from frozencal.storage.files import write_json
from frozencal.storage.heads import read_heads
from frozencal.storage.tables import read_table
from tests.unit.probing.plain import RECIPE, plain_scores, write_blobs

GRIDS = {"ce": {"lr": [0.01, 0.2]}, "v2": {"tau": [2], "lr": [0.01, 0.2], "gamma": [1, 3]}}
OWN_OBJECTIVE = """
from frozencal import Logits, objective

@objective
def mine(logits: Logits, gamma, tau):
    return logits.at(tau).true_class_deficit ** gamma * logits.cross_entropy
"""


@pytest.fixture
def files(tmp_path):
    return write_blobs(tmp_path, dtype=np.float32, final_width=4)


def cell(files, method, **changes):
    output = files[0].with_name("cell.parquet")
    settings = {"variant": "1L", "seed": 1, "grid": GRIDS.get(method), "recipe": RECIPE} | changes
    run_cell(*files, output, method=method, device="cpu", **settings)
    table, metadata = read_table(output, "cell")
    return table.to_pylist(), metadata


def fit(files, choices, **options):
    selection, output = files[0].with_name("selection.json"), files[0].with_name("heads")
    write_json(selection, "selection", {"choices": choices, "warnings": ["passed on"]})
    fit_selected(*files, selection, output, recipe=RECIPE, device="cpu", **options)
    return read_heads(output)


def choice_of(method, variant, rows_by_seed):
    return {
        "variant": variant,
        "method": method,
        "params": json.loads(next(iter(rows_by_seed.values()))["params"]),
        "epochs": {str(seed): row["epoch"] for seed, row in rows_by_seed.items()},
        "val_ece": {str(seed): row["val_ece"] for seed, row in rows_by_seed.items()},
    }


def test_a_cell_has_a_row_for_each_configuration_in_grid_order(files):
    rows, metadata = cell(files, "v2", recipe=RECIPE | {"select_on": "auto"})
    assert [row["params"] for row in rows] == [
        json.dumps({"gamma": gamma, "lr": lr, "tau": 2}) for gamma in (1, 3) for lr in (0.01, 0.2)
    ]
    assert all(1 <= row["epoch"] <= row["epochs_run"] and row["diverged"] is False for row in rows)
    counts = np.bincount(read_features(files[1]).examples.labels).tolist()
    assert metadata == {
        "variant": "1L",
        "method": "v2",
        "seed": 1,
        "fold": None,
        "select_on": "nll",
        "classes": 4,
        "val_class_counts": counts,
    }


def test_a_rate_that_overflows_is_a_diverged_row(files):
    rows, _ = cell(files, "ce", grid={"lr": [0.01, 1e38]})
    assert [(row["diverged"], row["epoch"] == 0) for row in rows] == [(False, False), (True, True)]


@pytest.mark.parametrize("folds", [None, {"1": 0, "2": 2}])
def test_fit_gives_heads_with_the_scores_of_their_cells(files, folds):
    files = [files[0]] * 2 if folds else files

    def last_row(method, variant, seed):
        fold = folds[str(seed)] if folds else None
        return cell(files, method, variant=variant, seed=seed, fold=fold)[0][-1]

    swept = {
        (method, variant): {seed: last_row(method, variant, seed) for seed in (1, 2)}
        for method in GRIDS
        for variant in ("1L", "2L")
    }
    trained = fit(files, [choice_of(*key, rows) for key, rows in swept.items()], folds=folds)
    assert trained.warnings == ["passed on"]
    assert len(trained.heads) == 8
    val = read_features(files[1])
    for head in trained.heads:
        run = head.run
        assert head.weight.shape == (4, {"1L": 4, "2L": 6}[run.variant])
        rows = val.examples.folds == run.fold if folds else slice(None)
        logits, labels = head.logits(val.values[rows]), val.examples.labels[rows]
        row = swept[run.method, run.variant][run.seed]
        for name, score in plain_scores(torch.tensor(logits), torch.tensor(labels)).items():
            assert score == pytest.approx(row[f"val_{name}"], abs=1e-5)


def test_fit_warns_of_a_moved_ece_and_leaves_out_a_diverged_head(files):
    row = cell(files, "ce")[0][0]
    moved = choice_of("ce", "1L", {1: row | {"val_ece": row["val_ece"] + 0.002}})
    broken = choice_of("ce", "2L", {1: row | {"params": '{"lr": 1e38}'}})
    trained = fit(files, [moved, broken])
    assert [head.run.variant for head in trained.heads] == ["1L"]
    assert "ce 1L, seed 1: validation ECE was" in trained.warnings[1]
    assert "ce 2L, seed 1 diverged" in trained.warnings[2]


def test_fit_of_an_empty_selection_has_no_heads(files):
    assert fit(files, []).heads == []


def test_a_users_objective_is_swept_and_fitted(files, tmp_path):
    (source := tmp_path / "my_losses.py").write_text(OWN_OBJECTIVE)
    mine, _ = cell(files, "mine", grid=GRIDS["v2"], objective_file=source)
    for row, built_in in zip(mine, cell(files, "v2")[0], strict=True):
        assert row == pytest.approx(built_in, abs=1e-5)
    trained = fit(files, [choice_of("mine", "1L", {1: mine[0]})], objective_files={"mine": source})
    assert (len(trained.heads), trained.warnings) == (1, ["passed on"])


def test_a_cell_imports_nothing_heavy_beyond_torch(files, tmp_path):
    script = f"""
import sys
from frozencal.probing.cell import run_cell
from frozencal.probing.fit import fit_selected
for method, key in [("mixup", "alpha"), ("bcalerr", "lambda"), ("fisher", "lambda1")]:
    run_cell(*sys.argv[1:], variant="1L", method=method, seed=0, grid={{"lr": [0.1], key: [1]}},
             recipe={RECIPE}, device="cpu")
heavy = {{"pandas", "scipy", "sklearn", "sympy", "torch._dynamo", "torchvision", "PIL"}}
print(sorted(heavy & sys.modules.keys()))
"""
    command = [sys.executable, "-c", script, *files, tmp_path / "cell.parquet"]
    environment = os.environ | {"PYTHONPATH": str(Path(frozencal.__file__).parents[1])}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "[]"
