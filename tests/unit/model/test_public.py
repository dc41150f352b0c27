import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

import frozencal
from frozencal.calibrators import HIGHEST, LOWEST
from tests.unit.analysis.studies import sample


def nll(logits, labels):
    return -log_softmax(logits.astype(float), axis=1)[np.arange(len(labels)), labels].mean()


def test_confidence_one_is_in_the_last_bin():
    assert frozencal.ece([[0.95, 0.05], [1.0, 0.0]], [0, 1]) == pytest.approx(0.475)


def test_a_confidence_on_an_edge_is_in_the_lower_bin():
    assert frozencal.ece([[0.6, 0.4], [0.61, 0.39]], [0, 1], bins=5) == pytest.approx(0.505)


def test_certain_and_right_has_no_error():
    assert frozencal.ece(np.eye(3), [0, 1, 2]) == 0


def test_logits_between_0_and_1_are_not_taken_for_probabilities():
    with pytest.raises(frozencal.InputError, match="give their softmax"):
        frozencal.ece([[0.2, 0.9], [0.1, 0.3]], [1, 0])


def test_probabilities_given_as_logits_stop():
    logits, labels = sample()
    with pytest.raises(frozencal.InputError, match="Give their log"):
        frozencal.fit_temperature(softmax(logits, axis=1), labels)


def test_two_classes_may_come_as_the_second_ones_column():
    assert frozencal.ece([0.3, 0.8], [0, 1]) == frozencal.ece([[0.7, 0.3], [0.2, 0.8]], [0, 1])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_tensors_of_any_precision_are_accepted(dtype):
    logits, labels = sample(classes=100, signal=3)
    tensor = torch.tensor(logits, requires_grad=True)
    found = frozencal.ece(tensor.softmax(1).to(dtype), torch.tensor(labels))
    assert found == pytest.approx(frozencal.ece(softmax(logits, axis=1), labels), abs=0.01)
    assert type(frozencal.fit_temperature(tensor.to(dtype), torch.tensor(labels))) is float


@pytest.mark.parametrize("function", [frozencal.ece, frozencal.fit_temperature])
@pytest.mark.parametrize(
    ("scores", "labels", "message"),
    [
        (np.ones((2, 2, 2)), [0, 1], "shape"),
        (np.empty((0, 2)), [], "shape"),
        ([[0.5, 0.5], [1.0]], [0, 0], "differ in length"),
        ([[0.5, 0.5]], [0, 1], "labels must have shape"),
        ([[0.5, 0.5]], [[1, 0]], "labels must have shape"),
        ([[0.5, 0.5]], [2], "from 0 to 1"),
        ([[0.5, 0.5]], [-1], "from 0 to 1"),
        ([[0.5, 0.5]], [0.5], "whole numbers"),
        ([[0.5, 0.5]], ["0"], "must hold numbers"),
        ([[np.nan, 0.5]], [0], "NaN"),
        ([[np.inf, 0.5]], [0], "infinity"),
    ],
)
def test_bad_input_is_refused(function, scores, labels, message):
    with pytest.raises(frozencal.InputError, match=message):
        function(scores, labels)


@pytest.mark.parametrize("bins", [0, 2.5, True, "15"])
def test_bad_bins_are_refused(bins):
    with pytest.raises(frozencal.InputError, match="bins"):
        frozencal.ece(np.eye(2), [0, 1], bins)


def test_under_confident_logits_get_their_small_temperature():
    logits, labels = sample(rows=5000)
    assert frozencal.fit_temperature(logits / 50, labels) == pytest.approx(0.02, rel=0.05)


@pytest.mark.parametrize("seed", range(20))
def test_the_temperature_is_scipys_minimum_and_never_worsens_nll(seed):
    rng = np.random.default_rng(seed)
    logits, labels = sample(seed, rows=200, classes=int(rng.integers(2, 30)))
    logits = logits * 10 ** rng.uniform(-2, 1.5) + rng.normal(0, 5, (200, 1))
    temperature = frozencal.fit_temperature(logits, labels)
    best = minimize_scalar(lambda log_t: nll(logits / np.exp(log_t), labels), tol=1e-10)
    assert temperature == pytest.approx(np.exp(best.x), rel=1e-5)
    assert nll(logits / temperature, labels) <= nll(logits, labels)


def test_worse_than_chance_gives_a_bounded_temperature_and_a_warning():
    logits, labels = sample()
    with pytest.warns(UserWarning, match="no better than chance"):
        assert frozencal.fit_temperature(-logits, labels) == HIGHEST


@pytest.mark.parametrize("scale", [0.01, 1, 100])
def test_no_error_gives_a_bounded_temperature_and_a_warning(scale):
    labels = np.arange(98) % 2
    logits = scale * np.eye(2)[labels] - 1
    with pytest.warns(UserWarning, match="no error"):
        temperature = frozencal.fit_temperature(logits, labels)
    assert temperature > LOWEST
    assert temperature == pytest.approx(min(1, scale / np.log(99)), rel=1e-5)


@pytest.mark.parametrize("mask", [-np.inf, -1e15, -1e30, np.finfo(np.float32).min, -1e308])
def test_masked_classes_change_nothing(mask):
    logits, labels = sample()
    masked = np.column_stack([logits, np.full(len(labels), mask)])
    expected = frozencal.fit_temperature(logits, labels)
    assert frozencal.fit_temperature(masked, labels) == pytest.approx(expected)
    with pytest.raises(frozencal.InputError, match="true class"):
        frozencal.fit_temperature(masked, np.full(len(labels), 4))
