"""Published and reference calibration figures, in percent."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import frozencal
from frozencal.metrics import top_label_ece
from tests.unit.analysis.studies import block, probe, tables_of


@pytest.mark.parametrize(
    ("name", "bins", "expected", "tolerance"),
    [
        ("resnet110_cifar10", 15, 4.7503518641, 1e-6),
        ("resnet50_birds", 15, 2.35349822251, 1e-6),
        ("resnet50_birds", 10, 1.42, 5e-3),
    ],
)
def test_published_ece(real_data, name, bins, expected, tolerance):
    rows = pd.read_csv(real_data / f"{name}.csv")
    correct = (rows["true_label"] == rows["pred_label"]).to_numpy()
    found = 100 * top_label_ece(rows["confidence"].to_numpy(), correct, bins)
    assert found == pytest.approx(expected, abs=tolerance)


def test_temperature_of_a_wide_resnet(real_data):
    data = np.load(real_data / "wrn16_cifar10.npz")
    probs, labels = data["predictions"], data["ground_truth"]
    temperature = frozencal.fit_temperature(np.log(probs[:5000]), labels[:5000])
    scaled = softmax(np.log(probs[5000:]) / temperature, axis=1)
    assert temperature == pytest.approx(2.0592, abs=1e-4)
    assert 100 * frozencal.ece(probs[5000:], labels[5000:]) == pytest.approx(5.517, abs=1e-3)
    assert 100 * frozencal.ece(scaled, labels[5000:]) == pytest.approx(0.692, abs=1e-3)


def test_a_resnets_own_head_through_to_the_tables(real_data, tmp_path):
    data = np.load(real_data / "cifar10_resnet56.npz")

    def own_head(split):
        logits = data[f"{split}_x"].astype(np.float32) @ data["head_weight"].T + data["head_bias"]
        return block(split, data[f"{split}_y"], [probe("ce")], [logits])

    tables = tables_of(tmp_path, [own_head("val"), own_head("test")])
    rows = tables["probing"].set_index("method")
    found = 100 * rows.loc["ce", ["val_accuracy", "accuracy", "ece"]]
    assert list(found) == pytest.approx([93.02, 93.76, 4.332], abs=1e-3)
    assert rows.loc["ce_ts", "temperature"] == pytest.approx(2.4988, abs=1e-4)
    assert 100 * rows.loc["ce_ts", "ece"] == pytest.approx(0.688, abs=1e-3)
    assert tables.recommendations[0].method == "ce_ts"
