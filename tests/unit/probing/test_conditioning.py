from dataclasses import replace

import numpy as np
import pytest
import torch

from frozencal.probing.recipe import Recipe
from frozencal.probing.rows import fit_conditioner
from frozencal.probing.sweep import make_problem, retrain
from tests.unit.probing.examples import blobs, cross_validated, feature_set, nll
from tests.unit.probing.plain import CPU, configurations_of, plain_scores

KINDS = ["standardize", "whiten"]
VALUES, LABELS = blobs([50, 40, 30], 12)


def trained(pool, conditioning, rate, variant="2L"):
    """A head [classes, width + 1] that held out fold 0, and its scores there."""
    recipe = Recipe(conditioning=conditioning)
    problem = make_problem(pool, pool, variant=variant, seed=1, recipe=recipe, fold=0, device=CPU)
    return retrain(problem, configurations_of("ce", [rate]), [2])[0]


@pytest.mark.parametrize(
    "rows", [np.arange(0, 120, 2), np.arange(0, 120, 15)], ids=["tall", "wide"]
)
def test_conditioning_follows_its_formulas_on_the_training_rows(rows):
    pool, seen, labels = feature_set(VALUES, LABELS), VALUES[rows].astype(float), LABELS[rows]
    standardised, whitened = (
        fit_conditioner(kind, VALUES, LABELS, rows).apply(pool, "1L").values for kind in KINDS
    )
    centred = VALUES - seen.mean(0)
    np.testing.assert_allclose(standardised, centred / seen.std(0), atol=1e-4)
    residuals = seen - np.stack([seen[labels == label].mean(0) for label in range(3)])[labels]
    scale = np.maximum(residuals.var(0), seen.var(0) / len(rows)) ** -0.5
    variances, axes = np.linalg.eigh(np.cov((residuals * scale).T, bias=True))
    expected = centred * scale @ (axes / np.sqrt(0.5 * variances + 0.5)) @ axes.T
    np.testing.assert_allclose(whitened, expected, atol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("variant", ["1L", "2L"])
def test_a_head_on_the_stored_features_has_the_scores_that_it_trained_to(kind, variant):
    head, scores = trained(feature_set(VALUES, LABELS, final_width=8), kind, 0.01, variant)
    logits = VALUES[::3, : head.shape[1] - 1] @ head[:, :-1].T + head[:, -1]
    expected = plain_scores(torch.tensor(logits), torch.tensor(LABELS[::3]))
    assert scores == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("step", [1, 10], ids=["tall", "wide"])
def test_training_still_starts_from_the_backbones_own_head(kind, step):
    weight, bias = np.random.default_rng(0).normal(size=(3, 8)), np.arange(3.0)
    pool = feature_set(VALUES[::step], LABELS[::step], final_width=8)
    pool = replace(pool, head=(weight, bias))
    expected = np.c_[weight, np.zeros((3, 4)), bias]
    np.testing.assert_allclose(trained(pool, kind, 0.0)[0], expected, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_adam_no_longer_depends_on_the_features_scale(kind):
    def loss(factor):
        pool = feature_set(VALUES * np.float32(factor), LABELS)
        settings = {"grids": {"ce": {"lr": [0.01]}}, "recipe": Recipe(conditioning=kind, epochs=2)}
        return nll(cross_validated(pool, ["ce"], **settings)[0], "ce", pool.values, LABELS)

    assert loss(1e-4) == pytest.approx(loss(1e4), rel=1e-3)
