import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import ks_2samp
from torchvision import transforms

from frozencal.backbones import views as viewing
from frozencal.backbones.views import (
    CORRUPTIONS,
    Preprocessing,
    augment,
    corrupt,
    drawing,
    random_box,
)

GREY = {"interpolation": "bicubic", "mean": (0.5,) * 3, "std": (0.5,) * 3}


def test_crop_equals_resize_then_centre_crop():
    random = np.random.default_rng(0)
    plain = transforms.Compose([transforms.Resize(37, Image.BICUBIC), transforms.CenterCrop(32)])
    for height, width in random.integers(5, 150, (40, 2)):
        # Middle greys: Pillow picks the order of its two passes, and clips overshoot between them.
        image = Image.fromarray(random.integers(50, 200, (height, width, 3), np.uint8))
        difference = np.asarray(Preprocessing(32, 37, **GREY).fit(image), int) - plain(image)
        assert np.abs(difference).max() <= 2


def test_padding_keeps_the_edges_that_a_crop_loses():
    image = Image.new("RGB", (128, 32), "black")
    image.paste("red", (0, 0, 16, 32))
    cropping = Preprocessing(32, 32, **GREY)
    padded = cropping.with_options({"resize": "pad"}).fit(image)
    assert np.asarray(cropping.fit(image)).max() == 0
    assert padded.getpixel((0, 16)) == (255, 0, 0)
    assert padded.getpixel((16, 0)) == (128, 128, 128)


@pytest.mark.parametrize("resize", ["crop", "pad", "squash"])
@pytest.mark.parametrize("shape", [(1, 1), (1, 5000), (5000, 2)])
def test_extreme_shapes(resize, shape):
    image, random = Image.new("RGB", shape), np.random.default_rng(0)
    assert Preprocessing(32, 36, **GREY, resize=resize).fit(image).size == (32, 32)
    assert augment(image, 32, random).size == (32, 32)
    assert all(corrupt(image, name, 5, random).size == shape for name in CORRUPTIONS)


def damage(image, corruption, strength):
    """The change that a backbone at 224 px sees, in grey levels."""
    fit = Preprocessing(224, 256, **GREY).fit
    corrupted = corrupt(image, corruption, strength, np.random.default_rng(0))
    return np.abs(np.asarray(fit(corrupted), float) - fit(image)).mean()


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corruptions_grow_with_strength(pictures, corruption):
    damages = [damage(pictures[0], corruption, strength) for strength in range(1, 6)]
    assert np.all(np.diff([0, *damages]) > 0)


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corruptions_are_comparable_across_image_sizes(pictures, corruption):
    damages = [damage(pictures[2].resize((side, side)), corruption, 3) for side in (128, 256, 1500)]
    assert max(damages) < 1.6 * min(damages)


@pytest.mark.parametrize("shape", [(200, 150), (40, 400)])
def test_boxes_are_distributed_as_torchvision_draws_them(shape):
    random, image = np.random.default_rng(0), Image.new("RGB", shape)
    torch.manual_seed(0)
    draw = transforms.RandomResizedCrop.get_params
    top, left, high, wide = np.array([draw(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(600)]).T
    ours = np.array([random_box(*shape, random) for _ in range(600)]).T
    for found, expected in zip(ours, (left, top, left + wide, top + high), strict=True):
        assert ks_2samp(found, expected, method="asymp").pvalue > 0.001


def test_half_of_the_views_are_flipped():
    ramp, random = Image.linear_gradient("L").rotate(90), np.random.default_rng(0)
    views = np.array([augment(ramp, 8, random) for _ in range(200)])
    assert 0.4 < np.mean(views[:, 0, 0] < views[:, 0, -1]) < 0.6


@pytest.mark.parametrize("size", [(1, 1), (1, 40), (40, 30)])
def test_a_drawing_has_flat_colours_and_outlines(size):
    pixels = np.random.default_rng(0).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    cartoon, lines = (drawing(Image.fromarray(pixels), strength) for strength in (1, 5))
    assert cartoon.size == size
    assert len(cartoon.getcolors()) <= 7
    assert set(np.unique(lines)) <= {0, 255}
    assert (np.asarray(lines) == 0).mean() == pytest.approx(0.08 * (size != (1, 1)), abs=0.03)


def test_rehearsal_draws_whole_turns_and_negatives():
    pixels, random = np.arange(36, dtype=np.uint8).reshape(3, 4, 3), np.random.default_rng(0)
    copies = [np.asarray(viewing.damage(Image.fromarray(pixels), random)) for _ in range(600)]
    wanted = [*(np.rot90(pixels, turns) for turns in (1, 2, 3)), 255 - pixels]
    shares = [np.mean([np.array_equal(copy, each) for copy in copies]) for each in wanted]
    np.testing.assert_allclose(shares, [1 / 12] * 3 + [1 / 8], atol=0.035)
