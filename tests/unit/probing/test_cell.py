import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import frozencal
from frozencal.features import read_features
from frozencal.findings import as_finding
from frozencal.heads import Heads, read_heads, write_heads
from frozencal.probing.selection import (
    Choice,
    Selection,
    read_cell,
    read_selection,
    write_selection,
)
from frozencal.probing.training import train_probes
from frozencal.workflow.probing import FitProbes, ProbeCell, SelectProbes
from tests.unit.probing.plain import RECIPE, plain_scores, write_blobs

GRIDS = {"ce": {"lr": [0.01, 0.2]}, "v2": {"tau": [2], "lr": [0.01, 0.2], "gamma": [1, 3]}}
NO_FOLDS, FOLDS = {1: None, 2: None}, {1: 0, 2: 2}
OWN_OBJECTIVE = """
from frozencal import Logits, objective

@objective
def mine(logits: Logits, gamma, tau):
    return logits.at(tau).true_class_deficit ** gamma * logits.cross_entropy
"""


@pytest.fixture
def files(tmp_path):
    return write_blobs(tmp_path, dtype=np.float32, final_width=4)


def cell(files, method, seed=1, fold=None, **changes):
    output = files[0].with_name("cell.parquet")
    settings = {"variant": "1L", "grid": GRIDS.get(method), "recipe": RECIPE} | changes
    sets = {"train": files[0], "val": files[1], "folds_of_seeds": {seed: fold}}
    ProbeCell(method=method, device="cpu", **sets, **settings).run(output)
    return read_cell(output)


def fit(files, choices, folds=NO_FOLDS, plugin=None):
    selection, output = files[0].with_name("selection.json"), files[0].with_name("heads")
    write_selection(selection, Selection(choices, [as_finding("passed on")], []))
    objectives = {choice.method: plugin for choice in choices}
    sets = {"train": files[0], "val": files[1], "folds_of_seeds": folds}
    FitProbes(selection=selection, objectives=objectives, recipe=RECIPE, device="cpu", **sets).run(
        output
    )
    return read_heads(output)


def choice_of(method, variant, trials_by_seed):
    return Choice(
        variant,
        method,
        next(iter(trials_by_seed.values())).params,
        epochs={seed: trial.epoch for seed, trial in trials_by_seed.items()},
        val_ece={seed: trial.scores["ece"] for seed, trial in trials_by_seed.items()},
    )


def test_a_cell_has_a_trial_for_each_configuration_in_grid_order(files):
    found = cell(files, "v2", recipe=replace(RECIPE, select_on="auto"))
    assert [json.dumps(trial.params) for trial in found.trials] == [
        json.dumps({"gamma": gamma, "lr": lr, "tau": 2}) for gamma in (1, 3) for lr in (0.01, 0.2)
    ]
    assert all(1 <= each.epoch <= each.epochs_run and not each.diverged for each in found.trials)
    assert (found.variant, found.method, found.select_on, found.epochs) == ("1L", "v2", "nll", 8)
    assert found.folds_of_seeds == {1: None}
    assert found.val_class_counts == np.bincount(read_features(files[1]).examples.labels).tolist()


def test_a_rate_that_overflows_is_a_diverged_trial(files):
    trials = cell(files, "ce", grid={"lr": [0.01, 1e38]}).trials
    assert [(each.diverged, each.epoch == 0) for each in trials] == [(False, False), (True, True)]


@pytest.mark.parametrize("folds", [NO_FOLDS, FOLDS])
def test_fit_gives_heads_with_the_scores_of_their_cells(files, folds):
    files = [files[0]] * 2 if folds is FOLDS else files
    swept = {
        (method, variant): {
            seed: cell(files, method, seed, fold, variant=variant).trials[-1]
            for seed, fold in folds.items()
        }
        for method in GRIDS
        for variant in ("1L", "2L")
    }
    trained = fit(files, [choice_of(*key, trials) for key, trials in swept.items()], folds)
    assert trained.warnings == [as_finding("passed on")]
    assert len(trained.heads) == 8
    val = read_features(files[1])
    for head in trained.heads:
        run = head.run
        assert head.weight.shape == (4, {"1L": 4, "2L": 6}[run.variant])
        rows = val.examples.folds == run.fold if folds is FOLDS else slice(None)
        logits, labels = head.logits(val.values[rows]), val.examples.labels[rows]
        expected = plain_scores(torch.tensor(logits), torch.tensor(labels))
        assert swept[run.method, run.variant][run.seed].scores == pytest.approx(expected, abs=1e-5)


def test_fit_warns_of_a_moved_ece_and_leaves_out_a_diverged_head(files):
    trial = cell(files, "ce").trials[0]
    moved = choice_of("ce", "1L", {1: replace(trial, scores={"ece": trial.scores["ece"] + 0.002})})
    broken = choice_of("ce", "2L", {1: replace(trial, params={"lr": 1e38})})
    trained = fit(files, [moved, broken])
    assert [head.run.variant for head in trained.heads] == ["1L"]
    assert "ce 1L, seed 1: validation ECE was" in str(trained.warnings[1])
    assert "ce 2L, seed 1 diverged" in str(trained.warnings[2])


def test_fit_of_an_empty_selection_has_no_heads(files):
    assert fit(files, []).heads == []


def test_a_users_objective_is_swept_and_fitted(files, tmp_path):
    (source := tmp_path / "my_losses.py").write_text(OWN_OBJECTIVE)
    mine = cell(files, "mine", grid=GRIDS["v2"], plugin=source).trials
    for trial, built_in in zip(mine, cell(files, "v2").trials, strict=True):
        assert trial.epoch == built_in.epoch
        assert trial.scores == pytest.approx(built_in.scores, abs=1e-5)
    trained = fit(files, [choice_of("mine", "1L", {1: mine[0]})], plugin=source)
    assert (len(trained.heads), trained.warnings) == (1, [as_finding("passed on")])


def test_a_blend_passes_on_why_it_has_no_class_names(files, tmp_path):
    write_heads(tmp_path / "names", Heads([], [], [as_finding("a name is too long")]))
    assert (
        as_finding("a name is too long")
        in cell(files, "blend", grid={}, zero_shot=tmp_path / "names").warnings
    )


@pytest.mark.parametrize("folds", [NO_FOLDS, FOLDS])
def test_training_in_memory_gives_what_the_stages_give(files, tmp_path, folds):
    files = [files[0]] * 2 if folds is FOLDS else files
    shared = {"train": files[0], "val": files[1], "recipe": RECIPE, "device": "cpu"}
    cells = {
        tmp_path / f"{method}{seed}": {"method": method, "folds_of_seeds": {seed: fold}}
        for method in GRIDS
        for seed, fold in folds.items()
    }
    for path, each in cells.items():
        ProbeCell(variant="1L", grid=GRIDS[each["method"]], **each, **shared).run(path)
    solved = [tmp_path / "blend", tmp_path / "lda"]
    for path in solved:
        ProbeCell(method=path.name, variant="1L", grid={}, folds_of_seeds=folds, **shared).run(path)
    chosen, output = tmp_path / "selection", tmp_path / "heads"
    SelectProbes(cells=[*cells, *solved], guard="balanced_accuracy").run(chosen)
    methods = {"objectives": dict.fromkeys(GRIDS), "converged_cells": solved}
    FitProbes(selection=chosen, **methods, folds_of_seeds=folds, **shared).run(output)

    settings = {"grids": GRIDS, "recipe": RECIPE, "folds_of_seeds": folds, "device": "cpu"}
    heads, selection = train_probes(
        *map(read_features, files), methods=[*GRIDS, "blend", "lda"], **settings
    )
    assert selection == read_selection(chosen)
    assert len(heads.heads) == 8
    for head, stored in zip(heads.heads, read_heads(output).heads, strict=True):
        assert head.run == stored.run
        np.testing.assert_array_equal(head.weight, stored.weight)
        np.testing.assert_array_equal(head.bias, stored.bias)


def test_selection_needs_no_torch_and_training_nothing_heavy_beyond_it(files):
    script = """
import sys
import frozencal.probing.selection, frozencal.workflow.probing
assert "torch" not in sys.modules
from frozencal.probing.training import train_probes
from frozencal.features import read_features
keys = {"mixup": "alpha", "bcalerr": "lambda", "fisher": "lambda1"}
grids = {method: {"lr": [0.1], key: [1]} for method, key in keys.items()}
sets = map(read_features, sys.argv[1:])
train_probes(*sets, methods=[*grids], grids=grids, folds_of_seeds={0: None}, device="cpu")
heavy = {"pandas", "sklearn", "sympy", "torch._dynamo", "torchvision", "PIL"}
print(sorted(heavy & sys.modules.keys()))
"""
    command = [sys.executable, "-c", script, *files]
    environment = os.environ | {"PYTHONPATH": str(Path(frozencal.__file__).parents[1])}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "[]"
