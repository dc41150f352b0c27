"""Corruptions of test images, at strengths 1 to 5."""

import io

import numpy as np
from PIL import Image, ImageFilter

from frozencal.records.arrays import Array

# A larger image is reduced to this first. Otherwise the backbone's own resizing would average
# away the noise and JPEG blocks of a large photo, and keep those of a small one.
_SHORTER_SIDE = 256


def blur(image: Image.Image, sigma: float, _random: np.random.Generator) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(sigma * min(image.size)))


def noise(image: Image.Image, sigma: float, random: np.random.Generator) -> Image.Image:
    pixels = np.asarray(image, np.float32)
    return _to_image(pixels + 255 * sigma * random.standard_normal(pixels.shape, np.float32))


def jpeg(image: Image.Image, quality: float, _random: np.random.Generator) -> Image.Image:
    compressed = io.BytesIO()
    Image.fromarray(np.asarray(image)).save(compressed, "JPEG", quality=int(quality))
    return Image.open(compressed).convert("RGB")


def contrast(image: Image.Image, factor: float, _random: np.random.Generator) -> Image.Image:
    pixels = np.asarray(image, np.float32)
    mean = pixels.mean((0, 1))
    return _to_image(mean + factor * (pixels - mean))


CORRUPTIONS = {
    "blur": (blur, (0.005, 0.01, 0.015, 0.02, 0.03)),  # of the shorter side
    "noise": (noise, (0.04, 0.08, 0.12, 0.18, 0.26)),  # of the range from black to white
    "jpeg": (jpeg, (50, 30, 18, 12, 7)),
    "contrast": (contrast, (0.6, 0.4, 0.25, 0.15, 0.08)),
}


def corrupt(
    image: Image.Image, corruption: str, strength: int, random: np.random.Generator
) -> Image.Image:
    """The result does not depend on the backbone, so all are scored on the same pictures."""
    scale = _SHORTER_SIDE / min(image.size)
    if scale < 1:
        reduced = (round(image.width * scale), round(image.height * scale))
        image = image.resize(reduced, Image.Resampling.BICUBIC)
    apply, amounts = CORRUPTIONS[corruption]
    return apply(image, amounts[strength - 1], random)


def _to_image(pixels: Array) -> Image.Image:
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))
