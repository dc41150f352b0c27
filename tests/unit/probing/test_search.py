"""Converged heads, from features to heads."""

import json

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.metrics import roc_auc_score

from frozencal.errors import InputError
from frozencal.probing import rows as rows_module
from frozencal.probing import search
from frozencal.probing import training as converged
from frozencal.probing.converged import lda
from frozencal.probing.recipe import Recipe
from frozencal.probing.search import HeldOutBatch, Solver, best_amounts
from frozencal.probing.training import train_probes
from tests.unit.probing.examples import (
    CONVERGED,
    DEVICES,
    blobs,
    cross_validated,
    feature_set,
    log_probabilities,
    nll,
)
from tests.unit.probing.plain import plain_scores

COUNTS = [40, 30, 20]
VALUES, LABELS = blobs(COUNTS, 10)
NEW, NEW_LABELS = blobs([10 * count for count in COUNTS], 10, seed=1)


@pytest.fixture(scope="module")
def usual():
    return cross_validated(feature_set(VALUES, LABELS))


def assert_same_probabilities(trained, values, expected, tolerance):
    for method in CONVERGED:
        found = np.exp(log_probabilities(trained, method, values))
        wanted = np.exp(log_probabilities(expected, method, NEW))
        np.testing.assert_allclose(found, wanted, atol=tolerance)


def test_the_selected_scores_are_those_of_the_heads_on_all_held_out_rows(usual):
    trained, selection = usual
    for row in (each for each in selection.sweep if each.selected):
        logits = np.zeros((len(LABELS), 3))
        for head in (each for each in trained.heads if each.run.method == row.method):
            assert (head.run.params, head.run.epoch) == (json.loads(row.params), 0)
            logits[head.run.fold :: 3] = head.logits(VALUES[head.run.fold :: 3])
        for name, score in plain_scores(torch.tensor(logits), torch.tensor(LABELS)).items():
            assert getattr(row, f"val_{name}") == pytest.approx(score, abs=1e-4)
        assert row.val_nll == min(e.val_nll for e in selection.sweep if e.method == row.method)
    best = {row.method: row.val_nll for row in selection.sweep if row.selected}
    assert best["blend"] <= min(best["lda"], best["logistic"]) + 1e-3


def test_held_out_rows_in_batches_give_the_same_heads_and_scores(usual, monkeypatch):
    for module in (rows_module, search):
        monkeypatch.setattr(module, "ROWS_AT_ONCE", 16)
    trained, selection = cross_validated(feature_set(VALUES, LABELS))
    assert_same_probabilities(trained, NEW, usual[0], 1e-3)
    for found, expected in zip(selection.sweep, usual[1].sweep, strict=True):
        for name in ("val_nll", "val_balanced_accuracy", "val_brier"):
            assert getattr(found, name) == pytest.approx(getattr(expected, name), abs=1e-4)


@pytest.mark.parametrize("signal", [1, 10], ids=["errors", "none"])
def test_the_amounts_minimise_the_nll_of_smoothed_labels(signal):
    random, truth = np.random.default_rng(0), np.eye(3)[LABELS].T
    evidence = random.normal(size=(3, 3, 90)) + np.multiply.outer([signal, 1, -1], truth)
    evidence -= evidence.mean(1, keepdims=True)
    prior, doubt = np.log(truth.mean(1, keepdims=True)) + 0 * truth, 0.4 / 92

    def plain(amounts):
        log_p = log_softmax(prior + np.tensordot(amounts, evidence, 1), axis=0)
        return -(((1 - doubt) * truth + doubt / 3) * log_p).sum()

    parts = (torch.tensor(each).split(40, -1) for each in (evidence, prior, LABELS))
    found = best_amounts([HeldOutBatch(*each) for each in zip(*parts, strict=True)])
    best = minimize(plain, np.ones(3), bounds=[(0, None)] * 3)
    np.testing.assert_allclose(found, best.x, atol=0.02)
    assert plain(found) == pytest.approx(best.fun, rel=1e-4)


def test_held_out_logits_are_not_flattered_on_noise():
    values, labels = blobs([30, 30], 200, apart=0)
    _, selection = cross_validated(feature_set(values, labels))
    # Training rows are all told apart here, so any leak would bring the NLL near 0.
    assert min(row.val_nll for row in selection.sweep) > 0.85 * np.log(2)


def test_blend_alone_is_the_same_blend(usual):
    alone = cross_validated(feature_set(VALUES, LABELS), ["blend"])[0].heads
    for head, among_others in zip(alone, usual[0].heads[:3], strict=True):
        np.testing.assert_array_equal(head.weight, among_others.weight)


@pytest.mark.parametrize("factor", [1e-4, 1e4])
def test_the_features_scale_changes_nothing(usual, factor):
    trained, _ = cross_validated(feature_set(VALUES * np.float32(factor), LABELS))
    assert_same_probabilities(trained, NEW * factor, usual[0], 5e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_neither_the_device_nor_the_memory_budget_changes_a_head(usual, device):
    trained, _ = cross_validated(feature_set(VALUES, LABELS), device=device, memory_mb=1e-3)
    assert_same_probabilities(trained, NEW, usual[0], 1e-6 if device == "cpu" else 5e-3)


def test_constant_columns_get_no_weight(usual):
    def padded(values):
        return np.pad(values, [(0, 0), (15, 2)], constant_values=(0, 7.3))

    trained, _ = cross_validated(feature_set(padded(VALUES), LABELS))
    for method in CONVERGED:
        expected = nll(usual[0], method, NEW, NEW_LABELS)
        assert nll(trained, method, padded(NEW), NEW_LABELS) == pytest.approx(expected, rel=0.05)
    assert all(np.abs(head.weight[:, :15]).max() < 1e-3 for head in trained.heads)


@pytest.mark.parametrize(
    ("counts", "width", "folds"),
    [([2] * 6, 40, 2), ([2] * 6, 40, 3), ([3] * 6, 40, 2), ([6, 6], 500, 3), ([9, 9, 1], 40, 3)],
    ids=["one row to train on", "two rows a class", "one or two", "wide", "a class of one"],
)
def test_few_rows_give_a_sensible_model(counts, width, folds):
    pool = feature_set(*blobs(counts, width, apart=8), folds=folds)
    trained, _ = cross_validated(pool, folds_of_seeds={fold: fold for fold in range(folds)})
    new = blobs([20 * count for count in counts], width, apart=8, seed=1)
    for method in CONVERGED:
        assert nll(trained, method, *new) < 0.6 * np.log(len(counts))


def test_a_column_that_gives_the_label_away_is_used_without_certainty():
    values = np.column_stack([VALUES, LABELS == 0, LABELS == 1]).astype(np.float32)
    trained, _ = cross_validated(feature_set(values, LABELS))
    for method in CONVERGED:
        assert 1e-4 < nll(trained, method, values, LABELS) < 0.05


def test_equal_rows_give_the_class_shares():
    trained, _ = cross_validated(feature_set(values := np.ones((90, 4), np.float32), LABELS))
    for method in CONVERGED:
        found = np.exp(log_probabilities(trained, method, values[:1]))
        np.testing.assert_allclose(found[0], np.array(COUNTS) / 90, atol=0.01)


def test_a_class_of_one_in_a_hundred_keeps_its_probabilities():
    pool, (new, labels) = feature_set(*blobs([2970, 30], 16)), blobs([9900, 100], 16, seed=1)
    grids, recipe = {"ce": {"lr": [0.01]}}, Recipe(conditioning="whiten", epochs=10)
    trained, _ = cross_validated(pool, [*CONVERGED, "ce"], grids=grids, recipe=recipe)
    for method in [*CONVERGED, "ce"]:
        rare = np.exp(log_probabilities(trained, method, new)[:, 1])
        assert roc_auc_score(labels, rare) > 0.9
        assert rare.mean() == pytest.approx(0.01, rel=0.5)


def test_without_folds_seeds_share_one_solution(monkeypatch):
    solved, solve = [], Solver.solve
    monkeypatch.setattr(Solver, "solve", lambda *given: solved.append(given) or solve(*given))
    sets = feature_set(VALUES, LABELS), feature_set(NEW, NEW_LABELS)
    grids, seeds = {"lda": {"shrinkage": [0.5]}}, {1: None, 2: None}
    trained, _ = train_probes(*sets, methods=["lda"], grids=grids, folds_of_seeds=seeds)
    assert [params["diagonal"] for _, _, params in solved] == [0, 1]
    assert [(head.run.seed, head.run.fold) for head in trained.heads] == list(seeds.items())
    np.testing.assert_array_equal(*(head.weight for head in trained.heads))


def test_a_vast_validation_set_is_sampled(monkeypatch):
    monkeypatch.setattr(converged, "MOST_HELD_OUT_LOGITS", 3 * 300)
    sets = feature_set(VALUES, LABELS), feature_set(NEW, NEW_LABELS)
    settings = {"variant": "1L", "folds_of_seeds": {1: None}, "device": torch.device("cpu")}
    (cell,) = converged.solve_cells(*sets, {lda: {}}, **settings)
    assert sum(cell.val_class_counts) == 300
    assert min(cell.val_class_counts) > 50


@pytest.mark.parametrize("variant", ["1L", "2L"])
def test_blend_takes_zero_shot_logits_as_far_as_they_help(variant):
    def wide(counts, seed):
        values, labels = blobs(counts, 120, apart=2.5, seed=seed)
        return 40 * (values - 3), labels

    pool, new = feature_set(*wide([6] * 5, 0), final_width=100), wide([200] * 5, 1)
    many, labels = wide([300] * 5, 2)
    knowing = np.stack([many[labels == label, :100].mean(0) for label in range(5)])
    found = {}
    for name, zero_shot in {"none": None, "good": knowing, "wrong": -knowing}.items():
        options = {"variants": [variant], "zero_shot": zero_shot}
        trained, selection = cross_validated(pool, ["blend"], **options)
        found[name] = nll(trained, "blend", *new), selection.choices[0].params.get("zero_shot")
    assert found["good"][0] < 0.7 * found["none"][0]
    assert found["good"][1] > 0.5
    assert found["wrong"] == (pytest.approx(found["none"][0], rel=0.02), 0)


def test_zero_shot_weights_of_another_shape_are_refused():
    with pytest.raises(InputError, match=r"shape \(3, 10\).*Its shape is \(10, 3\)"):
        cross_validated(feature_set(VALUES, LABELS), zero_shot=np.ones((10, 3)))
