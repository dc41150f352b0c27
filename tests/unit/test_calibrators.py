import json

import numpy as np
import pytest
import torch
from scipy.special import softmax

from frozencal.calibrators import calibrator_from_card, fit_calibrators
from frozencal.metrics import Answers
from tests.unit.analysis.studies import sample

KINDS = ["ts", "vector", "dirichlet"]


def nll(logits, labels):
    return Answers(logits, labels).nll.mean()


def fit(logits, labels, groups=None):
    return fit_calibrators(
        KINDS, logits, labels, np.arange(len(labels)) if groups is None else groups
    )


def apply_calibrator(calibrator, logits):
    return calibrator.apply(logits) if calibrator else logits


def mixed(logits):
    """A distortion that only a full matrix undoes."""
    return logits + 0.7 * np.roll(logits, 1, axis=1)


@pytest.mark.parametrize(
    ("distort", "enough"),
    [
        (lambda z: 3 * z, KINDS),
        (lambda z: z * np.float32([2, 1, 0.5, 1]) + np.float32([2, 0, 0, -1]), ["vector"]),
        (lambda z: z + np.float32([2, 0, 0, -1]), ["vector", "dirichlet"]),
        (mixed, ["dirichlet"]),
    ],
)
def test_each_calibrator_undoes_its_kind_of_distortion(distort, enough):
    (val, val_labels), (test, labels) = sample(0, 3000), sample(1, 3000)
    fits = fit(distort(val), val_labels)
    left = {k: nll(apply_calibrator(fits[k].calibrator, distort(test)), labels) for k in fits}
    assert [kind for kind in fits if left[kind] < nll(test, labels) + 0.01] == enough


@pytest.mark.parametrize("kind", ["vector", "dirichlet"])
def test_the_fit_equals_autograd_on_the_stated_objective(kind):
    logits, labels = sample()
    calibrator = fit(mixed(logits), labels)[kind].calibrator
    inputs = torch.tensor(mixed(logits) / calibrator.temperature).double()
    inputs = inputs.log_softmax(1) if kind == "dirichlet" else inputs
    departure = torch.zeros(calibrator.weight.shape, dtype=torch.double, requires_grad=True)
    bias = torch.zeros(4, dtype=torch.double, requires_grad=True)
    optimiser = torch.optim.LBFGS([departure, bias], max_iter=300, line_search_fn="strong_wolfe")

    def calibrated():
        centred = inputs - inputs.mean(0)
        return inputs + bias + (centred @ departure if kind == "dirichlet" else centred * departure)

    def loss():
        optimiser.zero_grad()
        total = torch.nn.functional.cross_entropy(
            calibrated(), torch.tensor(labels), reduction="sum"
        )
        total = total + calibrator.strength / 2 * (departure.square().sum() + bias.square().sum())
        total.backward()
        return total

    optimiser.step(loss)
    found = softmax(apply_calibrator(calibrator, mixed(logits)), axis=1)
    np.testing.assert_allclose(found, calibrated().softmax(1).detach(), atol=0.01)


def test_cross_fitting_does_not_flatter_a_calibrator_that_overfits():
    logits, labels = sample(rows=100, classes=25, signal=2.5)
    copies = np.arange(100).repeat(3)  # copies would leak across parts if groups were split
    logits, labels = logits[copies], labels[copies]
    fits = fit(logits, labels, copies)
    in_sample = nll(apply_calibrator(fits["vector"].calibrator, logits), labels)
    assert in_sample < nll(fits["ts"].held_out, labels) < nll(fits["vector"].held_out, labels)
    assert fits["dirichlet"].calibrator.strength >= 1e3


@pytest.mark.parametrize("rows", [1, 2, 5])
def test_tiny_validation_sets_give_finite_calibrators(rows):
    logits, labels = sample(rows=rows, classes=6)
    for each in fit(logits, labels).values():
        assert np.isfinite(each.held_out).all()
        assert np.isfinite(apply_calibrator(each.calibrator, sample(classes=6)[0])).all()


def test_calibrators_survive_json_and_follow_classes_by_id():
    logits, labels = sample()
    for each in map(fit(mixed(logits), labels).get, KINDS):
        stored = calibrator_from_card(json.loads(json.dumps(each.calibrator.to_card())))
        expected = apply_calibrator(each.calibrator, logits)[:, ::-1]
        found = apply_calibrator(stored.for_classes("abcd", "dcba"), logits[:, ::-1])
        np.testing.assert_allclose(found, expected, atol=1e-4)
