"""Encoding on the best device at hand, against the library's own forward pass on the CPU."""

import numpy as np
import pytest
import torch

from frozencal.backbones.encoder import load_encoder
from frozencal.backbones.weights import write_weights
from tests.devices.networks import BACKBONES, PREPROCESSING

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 224, 224, 3), np.uint8)
NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="TF32 needs CUDA")


@pytest.fixture(scope="module", params=BACKBONES)
def stored(request, tmp_path_factory):
    """A weights file, and the final features that it should give."""
    backbone, path = BACKBONES[request.param](), tmp_path_factory.mktemp("random") / "weights"
    write_weights(path, backbone.weights)
    normalised = (PIXELS / 255 - PREPROCESSING.mean) / PREPROCESSING.std
    yield path, backbone.features(torch.tensor(normalised).float().permute(0, 3, 1, 2)).numpy()
    path.unlink()


@pytest.mark.parametrize(
    "options",
    [{}, {"precision": "bfloat16"}, pytest.param({"tf32": True}, marks=NEEDS_CUDA)],
    ids=["float32", "bfloat16", "tf32"],
)
def test_features_move_no_more_than_the_cache_allows_for(stored, options):
    path, expected = stored
    encoder = load_encoder(path, options)
    found = encoder.encode_pixels(PIXELS)[:, : encoder.final_width]
    moved = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert moved.max() < encoder.rounding


def test_an_images_features_do_not_depend_on_its_batch(stored):
    encoder = load_encoder(stored[0], {})
    together, alone = (encoder.encode_pixels(pixels, pad=True) for pixels in (PIXELS, PIXELS[1:]))
    assert np.array_equal(together[1], alone[0])
