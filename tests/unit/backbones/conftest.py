import hashlib

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from frozencal.data.manifest import Manifest, write_manifest
from frozencal.findings import as_finding
from tests.unit.backbones.tiny import store_weights, write_tiny_checkpoint


@pytest.fixture(scope="session")
def pictures():
    """Smooth random pictures: wide, tall and square."""
    random = np.random.default_rng(0)
    return [
        Image.fromarray(random.integers(0, 256, (9, 9, 3), np.uint8)).resize(size)
        for size in [(330, 250), (125, 190), (64, 64)]
    ]


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    checkpoint = write_tiny_checkpoint(folder / "checkpoint.safetensors")
    store_weights({"library": "cifar", "model": "resnet8"}, folder / "w", checkpoint=checkpoint)
    return folder / "w"


@pytest.fixture
def manifest_of(tmp_path):
    """Write a manifest of some of 100 fixed images, given by number."""
    pixels = np.random.default_rng(0).integers(0, 256, (100, 20, 24, 3), np.uint8)
    np.save(tmp_path / "store.npy", pixels)

    def write(numbers, classes=10, split="train"):
        numbers = np.array(numbers)
        rows = {
            "id": [f"image{position}" for position in range(len(numbers))],
            "image": str(tmp_path / "store.npy"),
            "row": numbers,
            "hash": [hashlib.sha256(image).hexdigest() for image in pixels[numbers]],
            "label": numbers % classes,
            "split": split,
        }
        names = [f"class{label}" for label in range(classes)]
        manifest = Manifest(
            pd.DataFrame(rows), names, [n.upper() for n in names], [as_finding("note")]
        )
        write_manifest(tmp_path / "manifest.parquet", manifest)
        return tmp_path / "manifest.parquet"

    return write
