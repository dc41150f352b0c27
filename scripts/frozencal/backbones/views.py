"""What a backbone is shown of an image: the image itself, a corrupted or an augmented copy."""

import hashlib
import io
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from frozencal.arrays import Array
from frozencal.backbones.shards import KEY
from frozencal.data.images import open_image
from frozencal.files import Record

if TYPE_CHECKING:  # it imports pandas, which a prompt's cell does without
    from frozencal.data.manifest import Manifest

# How a picture becomes a backbone's square input.


@dataclass(frozen=True)
class Preprocessing:
    size: int  # the side of the input
    scale_to: int  # the shorter side before the centre crop
    interpolation: str  # one of Pillow's filters, in lower case
    mean: Sequence[float]
    std: Sequence[float]
    resize: str = "crop"  # crop; squash: both sides go to `scale_to`; pad: nothing is cut off

    def with_options(self, options: Record) -> "Preprocessing":
        """Apply a user's choices. Another size keeps the share of the picture that is cropped."""
        size = options.get("image_size") or self.size
        chosen = {name: options[name] for name in ("resize", "mean", "std") if options.get(name)}
        if chosen.get("resize") == "whole":  # the planner's choice for long pictures
            chosen["resize"] = "squash" if self.resize == "squash" else "pad"
        return replace(self, size=size, scale_to=round(self.scale_to * size / self.size), **chosen)

    def fit(self, image: Image.Image) -> Image.Image:
        """Bring an RGB image to `size` x `size`."""
        return self._pad(image) if self.resize == "pad" else self._crop(image)

    @property
    def _filter(self) -> Image.Resampling:
        return Image.Resampling[self.interpolation.upper()]

    def _crop(self, image: Image.Image) -> Image.Image:
        def kept(side: int) -> tuple[float, float]:
            reference = side if self.resize == "squash" else min(image.size)
            scaled = max(self.scale_to * side // reference, self.size)
            start = round((scaled - self.size) / 2)
            return start * side / scaled, (start + self.size) * side / scaled

        # Resampling only what the crop keeps is quicker, and a long thin image cannot balloon.
        (left, right), (top, bottom) = kept(image.width), kept(image.height)
        return image.resize((self.size, self.size), self._filter, box=(left, top, right, bottom))

    def _pad(self, image: Image.Image) -> Image.Image:
        width, height = (max(round(side * self.size / max(image.size)), 1) for side in image.size)
        neutral = tuple(round(255 * channel) for channel in self.mean)
        canvas = Image.new("RGB", (self.size, self.size), neutral)
        corner = ((self.size - width) // 2, (self.size - height) // 2)
        canvas.paste(image.resize((width, height), self._filter), corner)
        return canvas


_AREA = (0.08, 1.0)
_ASPECT = (3 / 4, 4 / 3)


def augment(image: Image.Image, size: int, random: np.random.Generator) -> Image.Image:
    """A random resized crop, flipped half of the time."""
    view = image.crop(random_box(*image.size, random)).resize(
        (size, size), Image.Resampling.BICUBIC
    )
    return view.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else view


def random_box(width: int, height: int, random: np.random.Generator) -> tuple[int, int, int, int]:
    """Ten tries, then the largest central box of an allowed shape, as torchvision does."""
    for _ in range(10):
        area = width * height * random.uniform(*_AREA)
        aspect = math.exp(random.uniform(*np.log(_ASPECT)))
        wide, high = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < wide <= width and 0 < high <= height:
            left, top = map(int, random.integers([width - wide + 1, height - high + 1]))
            break
    else:
        wide, high = min(width, round(height * _ASPECT[1])), min(height, round(width / _ASPECT[0]))
        left, top = (width - wide) // 2, (height - high) // 2
    return left, top, left + wide, top + high


# Corruptions of test images, at strengths 1 to 5.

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
    apply, amounts = CORRUPTIONS[corruption]
    return apply(_reduced(image), amounts[strength - 1], random)


_DRAWN_COLOURS, _INKED_SHARE = 6, 0.08
_COLOUR_LEFT = (1, 0.7, 0.4, 0.2, 0)  # by strength: from a cartoon to a line drawing


def drawing(image: Image.Image, strength: int) -> Image.Image:
    """Flat colours with black outlines: a change of style, which no corruption resembles."""
    smooth = image.filter(ImageFilter.GaussianBlur(0.012 * min(image.size)))
    flat = np.asarray(smooth.quantize(_DRAWN_COLOURS).convert("RGB"), np.float32)
    grey = np.pad(np.asarray(smooth.convert("L"), np.float32), 1, "edge")
    slope = np.hypot(*np.gradient(grey))[1:-1, 1:-1]
    pixels = 255 - _COLOUR_LEFT[strength - 1] * (255 - flat)
    pixels[slope > np.quantile(slope, 1 - _INKED_SHARE)] = 0
    return _to_image(pixels)


# Turned pictures are the hardest to notice, so they are drawn twice as often.
_DAMAGE = (*CORRUPTIONS, "drawing", "inversion", "turn", "turn")
_DAMAGE_VERSION = 2  # raise it when the copies change, so that cached ones are not reused


def damage(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """What a model rehearses: a corruption or a drawing at any strength, a negative, or a turn."""
    kind, strength = str(random.choice(_DAMAGE)), int(random.integers(1, 6))
    if kind == "turn":
        return image.rotate(int(random.choice([90, 180, 270])), expand=True)
    if kind == "inversion":
        return ImageOps.invert(image)
    if kind == "drawing":
        return drawing(_reduced(image), strength)
    return corrupt(image, kind, strength, random)


def _reduced(image: Image.Image) -> Image.Image:
    if (scale := _SHORTER_SIDE / min(image.size)) >= 1:
        return image
    size = round(image.width * scale), round(image.height * scale)
    return image.resize(size, Image.Resampling.BICUBIC)


def _to_image(pixels: Array) -> Image.Image:
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))


# What a backbone is shown of an image: the image itself, a corrupted or an augmented copy.


@dataclass(frozen=True)
class View:
    kind: str = "plain"  # or augmented, corrupted, damaged
    views: int = 1
    seed: int = 0
    corruption: str = ""
    strength: int = 0

    @property
    def name(self) -> str:
        """Its folder in the cache. The number of views is left out, so raising it reuses them."""
        if self.kind == "augmented":
            return f"augmented-seed{self.seed}"
        if self.kind == "damaged":
            return f"damaged-{_DAMAGE_VERSION}"
        return f"{self.corruption}-{self.strength}" if self.kind == "corrupted" else self.kind

    def keys(self, hashes: Iterable[str], copy: int) -> Array:
        """Name one copy of each image. A key finds the cached row and seeds the random draws."""
        texts = (f"{content}/{self.name}/{copy}".encode() for content in hashes)
        digests = (hashlib.blake2b(text, digest_size=KEY.itemsize).digest() for text in texts)
        return np.fromiter(digests, KEY)

    def render(self, image: Image.Image, key: bytes, preprocessing: Preprocessing) -> Image.Image:
        if self.kind == "plain":
            return preprocessing.fit(image)
        random = np.random.default_rng(int.from_bytes(key, "little"))
        if self.kind == "augmented":
            return augment(image, preprocessing.size, random)
        if self.kind == "damaged":
            return preprocessing.fit(damage(image, random))
        return preprocessing.fit(corrupt(image, self.corruption, self.strength, random))


class ShownImages:
    """Every copy of a manifest's images, by position: all first copies, then all second ones."""

    def __init__(self, manifest: "Manifest", view: View, preprocessing: Preprocessing) -> None:
        self.view = view
        self.keys = np.concatenate([view.keys(manifest.rows["hash"], n) for n in range(view.views)])
        self._images, self._rows = manifest.rows["image"].array, manifest.rows["row"].to_numpy()
        self._rendering, self._preprocessing = manifest.rendering, preprocessing

    def pixels(self, positions: Array) -> Array:
        """The network's input: uint8 [positions, size, size, 3]. Safe in threads."""
        shown = []
        for index, key in zip(positions % len(self._rows), self.keys[positions], strict=True):
            image = open_image(self._images[index], self._rows[index], self._rendering)
            shown.append(np.asarray(self.view.render(image, key, self._preprocessing)))
        return np.stack(shown)
