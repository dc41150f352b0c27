"""Real folders and feature files become the manifests that they are known to be."""

import tarfile

import numpy as np
import pandas as pd
import pytest

import frozencal
from tests.unit.data.examples import built, features_of, refusal


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def unpacked(real_data, name, folder):
    with tarfile.open(real_data / f"{name}.tar.gz") as archive:
        archive.extractall(folder / "images", filter="data")
    return str(folder / "images")


def test_each_domain_of_pacs_is_split_alike(real_data, tmp_path):
    source = {"folder": unpacked(real_data, "pacs_small", tmp_path), "domain_folders": True}
    rows = built(**source).rows
    shares = pd.crosstab([rows["domain"], rows["label"]], rows["split"], normalize="index")
    np.testing.assert_allclose(shares[["train", "val", "test"]], [[0.7, 0.1, 0.2]] * 28)


def test_cifar_folders_and_their_feature_file_agree(real_data, tmp_path):
    sources = [
        {"folder": f"{unpacked(real_data, 'cifar10_5k', tmp_path)}/cifar10_5k"},
        {"features": str(real_data / "cifar10_dinov2_b14.npz")},
    ]
    as_given = (built(**source, find_relatives=False) for source in sources)
    images, features = (each.rows.set_index("id") for each in as_given)
    assert images[["label", "split"]].sort_index().equals(features[["label", "split"]].sort_index())
    # CIFAR-10 is known to hold a few near copies across its splits.
    for source in sources:
        assert 1470 < (built(**source).rows["split"] == "test").sum() < 1500


def test_the_resnet_head_scores_as_known(real_data):
    built(features=str(real_data / "cifar10_resnet56.npz"), find_relatives=False)
    test = features_of("test")
    predicted = (test.variant("1L") @ test.head[0].T + test.head[1]).argmax(axis=1)
    assert (predicted == test.examples.labels).mean() == pytest.approx(0.9376)


def test_the_wide_resnets_probabilities_give_their_known_temperature(real_data):
    built(predictions=str(real_data / "wrn16_cifar10.npz"))
    val = features_of("val")
    assert val.examples.ids == [str(row) for row in range(5000)]
    assert frozencal.fit_temperature(val.values, val.examples.labels) == pytest.approx(
        2.0592, abs=1e-4
    )


def test_a_table_of_top_answers_is_refused_as_what_it_is(real_data):
    assert "top answer" in refusal(built, predictions=str(real_data / "resnet110_cifar10.csv"))
