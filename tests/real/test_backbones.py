import hashlib
import os
import subprocess
import sys
import tarfile
import time

import numpy as np
import pandas as pd
import pytest

from frozencal.backbones.extraction import Shards
from frozencal.backbones.views import View
from frozencal.data.manifest import Manifest, RowSelection, write_manifest
from frozencal.features import read_features
from frozencal.workflow.features import ExtractFeatures
from tests.unit.backbones.tiny import store_weights

RECIPE = {
    "epochs": 2,
    "batch_size": 64,
    "learning_rate": 0.1,
    "nesterov": False,
    "weight_decay": 1e-4,
    "milestones": [1],
    "decay": 0.1,
}


@pytest.fixture(scope="module")
def cifar(real_data, tmp_path_factory):
    """The rows of 2,500 training and 1,500 test images, and their classes."""
    folder = tmp_path_factory.mktemp("cifar")
    with tarfile.open(real_data / "cifar10_5k.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    files = sorted([*folder.glob("**/train/*/*"), *folder.glob("**/test/*/*")])
    classes = sorted({file.parent.name for file in files})
    rows = [
        {
            "id": f"{file.parent.name}/{file.name}",
            "image": str(file),
            "hash": hashlib.sha256(file.read_bytes()).hexdigest(),
            "label": classes.index(file.parent.name),
            "split": file.parent.parent.name,
        }
        for file in files
    ]
    return pd.DataFrame(rows), classes


def features_of_test_rows(manifest, weights, folder, **arguments):
    ExtractFeatures(
        manifest=manifest,
        weights=weights,
        options={},
        view=View(),
        selection=RowSelection(splits=["test"]),
        shards=Shards(str(folder / "shards"), "", ""),
        **arguments,
    ).run(folder / "features")
    return read_features(folder / "features")


def test_dinov2_matches_the_reference(real_data, cifar, tmp_path):
    rows, classes = cifar
    reference = np.load(real_data / "cifar10_dinov2_b14.npz")
    first = rows[rows["split"] == "test"].set_index("id", drop=False).loc[reference["test_id"][:16]]
    write_manifest(tmp_path / "manifest", Manifest(first, classes, classes))
    store_weights(
        {"library": "transformers", "model": "facebook/dinov2-base"}, tmp_path / "weights"
    )
    features = features_of_test_rows(tmp_path / "manifest", tmp_path / "weights", tmp_path)

    for found, name in zip(np.hsplit(features.values, [768]), ("test_x", "test_mid"), strict=True):
        expected = reference[name][:16].astype(np.float32)
        lengths = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
        cosines = (found * expected).sum(1) / lengths
        print(f"{name}: lowest cosine {cosines.min():.7f}")
        assert cosines.min() > 0.999
        # Middle features of all images are alike, so also tell each image from the others.
        distances = np.linalg.norm(found[:, None] - expected, axis=2)
        assert distances.diagonal().max() < 0.05 * np.median(distances)


def test_a_cnn_learns_and_resumes_after_a_kill(cifar, tmp_path):
    rows, classes = cifar
    manifest = tmp_path / "manifest"
    write_manifest(manifest, Manifest(rows, classes, classes))

    def command(name):
        arguments = {
            "manifest": str(manifest),
            "model": "resnet8",
            "recipe": RECIPE,
            "state_dir": str(tmp_path / name),
            "device": "cpu",
        }
        call = f"run_stage('train_cnn', '{tmp_path / name}.safetensors', 1, {arguments})"
        return [sys.executable, "-c", f"from frozencal.workflow.worker import run_stage; {call}"]

    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run(command("whole"), env=environment, check=True)
    with subprocess.Popen(command("killed"), env=environment) as job:
        while job.poll() is None and not list(tmp_path.glob("killed/*.safetensors")):
            time.sleep(0.02)
        job.kill()
    assert not (tmp_path / "killed.safetensors").exists()
    assert "resuming" in subprocess.check_output(command("killed"), env=environment, text=True)
    assert (tmp_path / "killed.safetensors").read_bytes() == (
        tmp_path / "whole.safetensors"
    ).read_bytes()

    spec = {"library": "cifar", "model": "resnet8"}
    store_weights(spec, tmp_path / "weights", checkpoint=tmp_path / "killed.safetensors")
    features = features_of_test_rows(manifest, tmp_path / "weights", tmp_path, use_head=True)
    logits = features.variant("1L") @ features.head[0].T + features.head[1]
    accuracy = np.mean(logits.argmax(1) == features.examples.labels)
    print(f"test accuracy {accuracy:.4f}")
    assert accuracy > 0.25  # chance is 0.1
