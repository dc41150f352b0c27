"""Before their temperature, the heads are scikit-learn's."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression

from frozencal.findings import Finding
from frozencal.probing import converged as lbfgs
from frozencal.probing import converged as linear
from frozencal.probing import rows as rows_module
from frozencal.probing.converged import lda, logistic
from frozencal.probing.rows import TrainingRows
from tests.unit.probing.examples import DEVICES, blobs

SHAPES = {"tall": ([90, 40, 20], 8), "wide": ([9, 6, 5], 60)}


def probabilities(solver, values, labels, new, device="cpu", **params):
    rows = TrainingRows(values, labels, np.arange(len(labels)), torch.device(device))
    weight, bias = (each.cpu().numpy() for each in solver.solve(rows, params))
    return softmax((new - rows.mean) @ weight.T + bias, axis=1)


def within_classes(values, labels):
    means = np.stack([values[labels == label].mean(0) for label in np.unique(labels)])
    return np.cov((values - means[labels]).T, bias=True)


@pytest.fixture(params=SHAPES)
def data(request, monkeypatch):
    monkeypatch.setattr(rows_module, "ROWS_AT_ONCE", 64)
    return *blobs(*SHAPES[request.param]), blobs(*SHAPES[request.param], seed=1)[0]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("diagonal", [0, 1])
@pytest.mark.parametrize("shrinkage", [0.01, 0.4, 1])
def test_lda_equals_scikit_learns(data, diagonal, shrinkage, device):
    values, labels, new = data
    # Shrinking towards the diagonal is shrinking the standardised features towards the identity.
    scale = np.diag(within_classes(values, labels)) ** (-0.5 * diagonal)
    theirs = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=shrinkage)
    expected = theirs.fit(values * scale, labels).predict_proba(new * scale)
    found = probabilities(lda, *data, device, diagonal=diagonal, shrinkage=shrinkage)
    np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("tolerance", "error"), [(linear._TOLERANCE, 0.02), (1e-8, 2e-3)])
@pytest.mark.parametrize(("diagonal", "shrinkage", "c"), [(0, 1, 1), (1, 1, 0.01), (1, 0.5, 0.1)])
def test_logistic_equals_scikit_learns_on_whitened_features(
    data, monkeypatch, diagonal, shrinkage, c, tolerance, error, device
):
    monkeypatch.setattr(linear, "_TOLERANCE", tolerance)
    values, labels, new = data
    within = within_classes(values, labels)
    target = np.diag(np.diag(within)) if diagonal else np.eye(len(within)) * np.diag(within).mean()
    whitening = np.linalg.cholesky(np.linalg.inv((1 - shrinkage) * within + shrinkage * target))
    theirs = LogisticRegression(C=c, tol=1e-10, max_iter=10_000).fit(values @ whitening, labels)
    params = {"diagonal": diagonal, "shrinkage": shrinkage, "inverse_penalty": c}
    found = probabilities(logistic, *data, device, **params)
    np.testing.assert_allclose(found, theirs.predict_proba(new @ whitening), atol=error)


@pytest.mark.parametrize("diagonal", [0, 1])
@pytest.mark.parametrize("seed", range(3))
def test_lda_within_the_span_of_awkward_rows_is_its_formula_on_all_columns(seed, diagonal):
    """Some rows are copies, one is far out, and three directions hold most of the variance."""
    random, (values, labels) = np.random.default_rng(seed), blobs([30, 20, 10], 200, seed=seed)
    values += (3 * random.normal(size=(60, 3)) @ random.normal(size=(3, 200))).astype(np.float32)
    values[1:4], values[40] = values[0], 20 * values[40]
    rows = TrainingRows(values, labels, np.arange(60), torch.device("cpu"))
    assert rows.axes(bool(diagonal)).directions.shape == (200, 60)

    within = within_classes(values.astype(float), labels)
    target = np.diag(np.diag(within)) if diagonal else np.eye(200) * np.diag(within).mean()
    expected = np.linalg.solve(0.997 * within + 0.003 * target, rows.class_means.numpy().T).T
    found = lda(rows, diagonal, 0.003)[0].numpy()
    assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)


def test_logistic_evaluates_no_point_twice_and_knows_its_start_without_a_pass(data, monkeypatch):
    rows = TrainingRows(*data[:2], np.arange(len(data[1])), torch.device("cpu"))
    loss = linear._CrossEntropy(rows, rows.axes(True))
    torch.testing.assert_close(loss.last, loss(loss.last.point), atol=1e-3, rtol=1e-4)

    points, evaluate = [loss.last.point], linear._CrossEntropy.__call__
    monkeypatch.setattr(
        linear._CrossEntropy, "__call__", lambda own, at: points.append(at) or evaluate(own, at)
    )
    for inverse_penalty in (0.01, 0.1):
        logistic(rows, 1, 0.5, inverse_penalty)
    assert torch.pdist(torch.stack(points).flatten(1)).min() > 1e-5


def test_logistic_says_when_it_ran_out_of_steps(monkeypatch):
    monkeypatch.setattr(linear, "minimise", partial(lbfgs.minimise, most_steps=2))
    values, labels = blobs([30, 30], 8)
    rows = TrainingRows(values, labels, np.arange(60), torch.device("cpu"))
    logistic(rows, 1, 0.5, 10)
    assert rows.warnings[0] == Finding("logistic_not_converged", inverse_penalty=10)


def test_lbfgs_tries_no_step_that_promises_a_loss_below_0():
    tried = []

    def steep(point):
        tried.append(float(point))
        return 50 * float(point) ** 2 + 1e-6, 100 * point

    lbfgs.minimise(steep, torch.ones(1).double(), 1e-4, most_steps=1)
    assert tried == pytest.approx([1, 0], abs=1e-6)  # a whole step would land on -99


def test_lbfgs_solves_an_ill_conditioned_quadratic_in_few_steps():
    curvatures, target = torch.logspace(0, 3, 40).double(), torch.linspace(-1, 1, 40).double()

    def quadratic(point):
        gap = point - target
        return 1 + float(curvatures @ gap**2) / 2, curvatures * gap

    # Gradient descent would need thousands of steps.
    point, converged = lbfgs.minimise(quadratic, torch.zeros_like(target), 1e-12, most_steps=300)
    assert converged
    torch.testing.assert_close(point, target, atol=1e-4, rtol=0)
