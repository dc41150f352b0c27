import numpy as np
import pytest
from PIL import Image

from tests.unit.backbones.tiny import write_tiny_checkpoint
from tests.unit.model import made_up
from tests.unit.model.image_models import image_model


@pytest.fixture
def folder(tmp_path):
    """A model of precomputed features."""
    return made_up.model().save(tmp_path / "model")


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Class folders of blotchy pictures, wide and tall, in which each class has its own tint."""
    root, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for label, name in enumerate(made_up.CLASSES):
        (root / name).mkdir()
        for number in range(20):
            pixels = random.integers(0, 128, (4, 4, 3), np.uint8)
            pixels[..., label] += 127
            size = (45, 70) if number % 2 else (61, 40)
            Image.fromarray(pixels).resize(size).save(root / name / f"p{number}_{name}.png")
    return root


@pytest.fixture(scope="session")
def cnn_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cnn")
    checkpoint = write_tiny_checkpoint(folder / "checkpoint.safetensors")
    return image_model(folder, {"library": "cifar", "model": "resnet8"}, checkpoint)
