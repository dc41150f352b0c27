from dataclasses import replace

import numpy as np
import pytest

from frozencal.files import read_json
from frozencal.findings import Finding, unpack_findings
from frozencal.probing.selection import (
    TRIAL_SCORES,
    Cell,
    Trial,
    read_cell,
    select_configurations,
    write_cell,
)
from frozencal.workflow.probing import SelectProbes


def cell(folder, seed=1, method="ce", counts=(100,) * 10, select_on="ece", fold=None, **columns):
    """A cell's file. Each of `columns` has a value for each configuration."""
    trials = []
    for index, values in enumerate(zip(*columns.values(), strict=True)):
        row = {"epoch": seed + index} | dict(zip(columns, values, strict=True))
        scores = {name: row.pop(f"val_{name}", 0.9) for name in TRIAL_SCORES}
        trials.append(Trial({"lr": index + 1}, scores, **row))
    described = {"variant": "1L", "method": method, "select_on": select_on, "trials": trials}
    path = folder / f"{method}{seed}.parquet"
    write_cell(path, Cell(folds_of_seeds={seed: fold}, val_class_counts=counts, **described))
    return path


def selection(folder, cells, guard="twice_chance"):
    SelectProbes(cells=cells, guard=guard).run(folder / "selection.json")
    content = read_json(folder / "selection.json", "selection")
    return content | {"warnings": [str(each) for each in unpack_findings(content["warnings"])]}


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


def test_ece_keeps_no_far_less_accurate_configuration_but_by_the_papers_rule(tmp_path):
    cells = [cell(tmp_path, val_ece=[0.01, 0.03, 0.05], val_accuracy=[0.5, 0.93, 0.95])]
    assert chosen(tmp_path, cells, "balanced_accuracy") == [2]
    assert selection(tmp_path, cells, "balanced_accuracy")["warnings"] == []
    assert chosen(tmp_path, cells, "twice_chance") == [1]
    assert "ce 1L (50.0% for 95.0%)" in selection(tmp_path, cells, "twice_chance")["warnings"][0]


def test_the_papers_rule_is_also_reported_where_it_passed_over_an_epoch(tmp_path):
    cells = [cell(tmp_path, val_accuracy=[0.5], peak_accuracy=[0.9])]
    assert "ce 1L (50.0% for 90.0%)" in selection(tmp_path, cells)["warnings"][0]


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


@pytest.mark.parametrize(("nll", "expected"), [(0.03, [1]), (0.0555, [])])
def test_good_probabilities_of_a_rare_class_pass_without_one_right_answer(tmp_path, nll, expected):
    """Always answering the class shares has an NLL of 0.056."""
    cells = [cell(tmp_path, counts=(1980, 20), val_balanced_accuracy=[0.5], val_nll=[nll])]
    assert chosen(tmp_path, cells, "balanced_accuracy") == expected


@pytest.mark.parametrize(
    ("best_rate", "epochs", "warned"),
    [(2, [25, 19, 9], True), (2, [25, 18, 9], False), (1, [25, 25, 25], False)],
)
def test_a_probe_that_was_still_improving_is_named(tmp_path, best_rate, epochs, warned):
    ece = [abs(best_rate - rate) for rate in (1, 2)]
    paths = [cell(tmp_path, seed, val_ece=ece, epoch=[at] * 2) for seed, at in enumerate(epochs)]
    cells = [replace(read_cell(path), epochs=25) for path in paths]
    warnings = select_configurations(cells, "twice_chance").warnings
    assert (Finding("still_improving", probes=["ce 1L"]) in warnings) == warned
