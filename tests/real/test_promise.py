"""The promise on real features and predictions. tests/benchmarks/promise.py measures it in full."""

import numpy as np
import pytest

import frozencal
from tests.benchmarks.promise import cifar_features


def test_a_guarantee_holds_in_200_draws_of_fresh_rows(real_data, tmp_path):
    x, y = cifar_features(real_data)
    x, random = x[:, :80], np.random.default_rng(0)
    trained, pool = np.split(random.permutation(len(y)), [200])
    probe = frozencal.CalibratedProbe(device="cpu").fit(x[trained], y[trained])
    model = frozencal.load_model(probe.save(tmp_path))
    assert 0.85 <= probe.score(x[pool], y[pool]) <= 0.9
    decided = model.decisions(x[pool])
    wrong, errors, shares = decided.predicted != y[pool], [], []

    # The pool is the population, so its error is the true one and rows are drawn with replacement.
    for rows in random.choice(pool, (200, 200)):
        new = model.recalibrate(
            features=x[rows], labels=y[rows], calibrator="keep", find_relatives=False
        )
        answered = decided.confidence >= (new.threshold or np.inf)
        answered &= decided.unfamiliarity <= new.rules.unfamiliar_above
        errors.append(wrong[answered].mean() if answered.any() else 0)
        shares.append(answered.mean())

    assert new.promise.guaranteed
    assert np.mean(np.array(errors) > 0.05) <= 0.1
    assert np.mean(shares) > 0.4


def test_a_wide_resnets_probabilities_get_their_known_answers(real_data):
    data = np.load(real_data / "wrn16_cifar10.npz")
    first, second = (
        frozencal.evaluate(data["ground_truth"][rows], probabilities=data["predictions"][rows])
        for rows in (slice(5000), slice(5000, None))
    )
    assert first.calibrator.temperature == pytest.approx(2.0592, abs=1e-4)
    assert 100 * second["ece"] == pytest.approx(5.517, abs=1e-3)
    assert second.calibrated["ts"]["ece"] < second["ece"] / 4
