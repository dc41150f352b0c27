"""Probes on real CIFAR-10 features, against figures known from independent runs."""

import numpy as np
import pytest

from frozencal.probing.objectives import load_objective
from frozencal.probing.sweep import Configuration, retrain, sweep
from tests.unit.probing.plain import plain_run, problem_of, write_set

PAPER_RECIPE = {"epochs": 25, "batch_size": 2048, "patience": 5, "seed": 42, "variant": "1L"}


def problems(archive, folder, rows=None):
    """The same training set, scored once on validation and once on test."""
    data = np.load(archive)
    head = (data["head_weight"], data["head_bias"]) if "head_weight" in data else None

    def written(split, rows=None):
        values, labels = data[f"{split}_x"][:rows].astype(np.float32), data[f"{split}_y"][:rows]
        return write_set(folder / split, values, labels, classes=10, head=head)

    train = written("train", rows)
    return [problem_of([train, written(split)], **PAPER_RECIPE) for split in ("val", "test")]


def one(method, **params):
    return [Configuration(load_objective(method), params)]


@pytest.fixture(scope="module")
def resnet(real_data, tmp_path_factory):
    return problems(real_data / "cifar10_resnet56.npz", tmp_path_factory.mktemp("resnet"))


def test_a_probe_starts_as_the_networks_own_head(resnet):
    (_, val), (_, test) = (retrain(problem, one("ce", lr=0.0), [1])[0] for problem in resnet)
    assert (val["accuracy"], test["accuracy"]) == pytest.approx((0.9302, 0.9376), abs=1e-6)
    assert test["ece"] == pytest.approx(0.04332, abs=1e-5)


def test_focal_loss_calibrates_a_same_domain_network(resnet):
    focal = one("focal", lr=3e-3, gamma=5)
    (outcome,) = sweep(resnet[0], focal)
    epoch, epochs_run, scores, _ = plain_run(resnet[0], focal[0])
    assert (outcome.epoch, outcome.epochs_run) == (epoch, epochs_run)
    assert outcome.scores == pytest.approx(scores, abs=1e-3)
    ((_, test),) = retrain(resnet[1], focal, [outcome.epoch])
    assert test["ece"] == pytest.approx(0.01, abs=0.003)
    assert test["accuracy"] > 0.93


def test_cross_entropy_on_dinov2_stops_best_at_epoch_two(real_data, tmp_path):
    val, test = problems(real_data / "cifar10_dinov2_b14.npz", tmp_path, rows=2000)
    (outcome,) = sweep(val, one("ce", lr=1e-3))
    assert (outcome.epoch, outcome.epochs_run) == (2, 7)
    ((_, scores),) = retrain(test, one("ce", lr=1e-3), [outcome.epoch])
    assert scores["accuracy"] == pytest.approx(0.9773, abs=5e-5)
    assert scores["ece"] == pytest.approx(0.01369, abs=1e-5)
