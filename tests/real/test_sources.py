"""Real folders and feature files become the manifests that they are known to be."""

import tarfile

import numpy as np
import pandas as pd
import pytest

from frozencal.data.build import build_manifest
from frozencal.data.manifest import read_manifest
from frozencal.data.own.precomputed import write_precomputed
from frozencal.storage.features import read_features


def manifest_of(source, folder):
    build_manifest(source, folder / "manifest.parquet")
    return read_manifest(folder / "manifest.parquet")


def unpacked(real_data, name, folder):
    with tarfile.open(real_data / f"{name}.tar.gz") as archive:
        archive.extractall(folder / "images", filter="data")
    return str(folder / "images")


def test_each_domain_of_pacs_is_split_alike(real_data, tmp_path):
    source = {"folder": unpacked(real_data, "pacs_small", tmp_path), "domain_folders": True}
    rows = manifest_of(source, tmp_path).rows
    shares = pd.crosstab([rows["domain"], rows["label"]], rows["split"], normalize="index")
    np.testing.assert_allclose(shares[["train", "val", "test"]], [[0.7, 0.1, 0.2]] * 28)


def test_cifar_folders_and_their_feature_file_agree(real_data, tmp_path):
    sources = [
        {"folder": f"{unpacked(real_data, 'cifar10_5k', tmp_path)}/cifar10_5k"},
        {"features": str(real_data / "cifar10_dinov2_b14.npz")},
    ]
    images, features = (manifest_of(source, tmp_path).rows.set_index("id") for source in sources)
    assert images[["label", "split"]].sort_index().equals(features[["label", "split"]].sort_index())


def test_the_resnet_head_scores_as_known(real_data, tmp_path):
    manifest_of({"features": str(real_data / "cifar10_resnet56.npz")}, tmp_path)
    write_precomputed(tmp_path / "manifest.parquet", tmp_path / "f", selection={"splits": ["test"]})
    test = read_features(tmp_path / "f")
    predicted = (test.variant("1L") @ test.head[0].T + test.head[1]).argmax(axis=1)
    assert (predicted == test.examples.labels).mean() == pytest.approx(0.9376)
