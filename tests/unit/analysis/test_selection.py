import json
from itertools import combinations

import numpy as np
import pyarrow as pa
import pytest

from frozencal.analysis.budget import budget_rows
from frozencal.probing.selection import SWEEP_SCORES, select
from frozencal.storage.files import read_json
from frozencal.storage.tables import write_table


def cell(folder, seed=1, method="ce", counts=(100,) * 10, select_on="ece", fold=None, **columns):
    size = len(next(iter(columns.values())))
    table = {
        "params": [json.dumps({"lr": index + 1}) for index in range(size)],
        "epoch": [seed + index for index in range(size)],
        "diverged": [False] * size,
        **dict.fromkeys(SWEEP_SCORES, [0.9] * size),
        **columns,
    }
    metadata = {"variant": "1L", "method": method, "seed": seed, "fold": fold}
    metadata |= {"select_on": select_on, "classes": len(counts), "val_class_counts": counts}
    write_table(path := folder / f"{method}{seed}.parquet", "cell", pa.table(table), metadata)
    return path


def selection(folder, cells, guard="twice_chance"):
    select(cells, folder / "selection.json", guard=guard)
    return read_json(folder / "selection.json", "selection")


def chosen(folder, cells, guard="twice_chance"):
    return [choice["params"]["lr"] for choice in selection(folder, cells, guard)["choices"]]


def test_the_mean_over_seeds_decides(tmp_path):
    cells = [cell(tmp_path, 2, val_ece=[0.5, 0.2, 0.1]), cell(tmp_path, 1, val_ece=[0.1, 0.2, 0.5])]
    found = selection(tmp_path, cells)
    assert found["choices"][0]["epochs"] == {"1": 2, "2": 3}
    assert [(row["selected"], row["at_edge"]) for row in found["sweep"]][1] == (True, "")


def test_ties_go_to_the_first_of_the_grid_and_an_edge_is_flagged(tmp_path):
    sweep = selection(tmp_path, [cell(tmp_path, val_ece=[0.1, 0.1])])["sweep"]
    assert [(row["selected"], row["at_edge"]) for row in sweep] == [(True, "lr"), (False, "")]


def test_the_cells_criterion_is_used(tmp_path):
    path = cell(tmp_path, select_on="nll", val_ece=[0.1, 0.2], val_nll=[2.0, 1.0])
    assert chosen(tmp_path, [path]) == [2]


def test_one_diverged_seed_or_less_than_twice_chance_drops_a_configuration(tmp_path):
    scores = {"val_accuracy": [0.9, 0.19, 0.2, 0.9], "val_ece": [0.0, 0.1, 0.2, 0.3]}
    diverged = {"diverged": [True, False, False, False], "val_nll": [np.nan, 1, 1, 1]}
    assert chosen(
        tmp_path, [cell(tmp_path, **scores), cell(tmp_path, 2, **scores, **diverged)]
    ) == [3]


def test_a_method_with_nothing_left_is_reported_and_the_rest_go_on(tmp_path):
    cells = [cell(tmp_path, val_accuracy=[0.1]), cell(tmp_path, method="v1", val_accuracy=[0.9])]
    found = selection(tmp_path, cells)
    assert [choice["method"] for choice in found["choices"]] == ["v1"]
    assert found["warnings"][0].startswith("ce 1L has no result")


def test_the_balanced_guard_drops_the_majority_answer_on_two_classes(tmp_path):
    scores = {"val_balanced_accuracy": [0.5, 0.55, 0.8], "val_ece": [0.0, 0.01, 0.05]}
    cells = [cell(tmp_path, counts=(180, 20), **scores)]
    assert chosen(tmp_path, cells, "balanced_accuracy") == [3]
    assert chosen(tmp_path, cells, "twice_chance") == []


@pytest.mark.parametrize(("folds", "expected"), [([None] * 5, []), (range(5), [1])])
def test_other_folds_are_evidence_and_other_seeds_are_not(tmp_path, folds, expected):
    cells = [
        cell(tmp_path, seed, counts=(10, 10), fold=fold, val_balanced_accuracy=[0.62])
        for seed, fold in enumerate(folds)
    ]
    assert chosen(tmp_path, cells, "balanced_accuracy") == expected


def test_equal_budget_expectations_equal_trying_every_subset(tmp_path):
    rng = np.random.default_rng(0)
    scores = {"val_ece": rng.random(6), "val_nll": rng.random(6), "diverged": np.arange(6) < 2}
    cells = [
        cell(tmp_path, method="v1", select_on="nll", **scores),
        cell(tmp_path, val_ece=[0.1, 0.2, 0.3]),
    ]
    rows = [
        row for row in budget_rows(selection(tmp_path, cells)["sweep"]) if row["method"] == "v1"
    ]
    assert [row["budget"] for row in rows if row["equal_budget"]] == [3]
    for budget, row in zip(range(1, 7), rows, strict=True):
        usable = [[i for i in subset if i >= 2] for subset in combinations(range(6), budget)]
        picks = [min(subset, key=scores["val_nll"].__getitem__) for subset in usable if subset]
        assert row["expected_val_ece"] == pytest.approx(scores["val_ece"][picks].mean())
        assert row["chance_of_none"] == pytest.approx(1 - len(picks) / len(usable))
