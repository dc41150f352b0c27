"""Opening any image as upright 8-bit RGB."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from frozencal.arrays import Array
from frozencal.data.formats import (
    DECODED_FORMATS,
    MAX_PIXELS,
    TOO_LARGE,
    UnreadableImageError,
    is_tiff,
    refusal,
)
from frozencal.data.intensities import to_8_bits
from frozencal.data.rendering import AS_STORED, Rendering
from frozencal.data.tiffs import read_bands
from frozencal.errors import DamagedFileError
from frozencal.files import require_unchanged
from frozencal.findings import Finding


@dataclass(frozen=True)
class Decoded:
    """An upright image: a `picture` that has one way to be shown, or `values` that need a range."""

    picture: Image.Image | None = None
    values: Array | None = None  # [height, width] or [height, width, 3]
    remark: Finding | None = None  # on what was left out of it

    def rendered(self, rendering: Rendering) -> Image.Image:
        if self.values is not None:
            return Image.fromarray(to_8_bits(self.values, rendering.intensity_range)).convert("RGB")
        assert self.picture is not None
        if not self.picture.has_transparency_data:
            return self.picture.convert("RGB")
        white = Image.new("RGBA", self.picture.size, "white")
        return Image.alpha_composite(white, self.picture.convert("RGBA")).convert("RGB")


def open_image(image: str, row: int = -1, rendering: Rendering = AS_STORED) -> Image.Image:
    """Decode a file by its content, or take `row` of a packed store. Safe in threads."""
    if row >= 0:
        return Image.fromarray(np.array(open_store(image)[row])).convert("RGB")
    return decode(image, rendering.bands).rendered(rendering)


def upright_rgb(image: Image.Image, rendering: Rendering = AS_STORED) -> Image.Image:
    return _from_pillow(image).rendered(rendering)


def decode(image: str, bands: tuple[int, ...] | None = None) -> Decoded:
    require_unchanged(image)
    with _naming_the_cause(image):
        values, remark = read_bands(image, bands) if is_tiff(image) else (None, None)
        if values is not None:
            return Decoded(values=values, remark=remark)
        with _opened(image) as opened:
            return _from_pillow(opened, remark)


def require_whole(image: str) -> None:
    """Prove that a file decodes. A JPEG is read to its end, but at an eighth of its size."""
    with _naming_the_cause(image), _opened(image) as opened:
        opened.draft(None, (1, 1))
        opened.load()


def open_store(path: str) -> Array:
    """Map a packed store: uint8 [rows, height, width] or [rows, height, width, 3]."""
    try:
        status = os.stat(path)
        return _mapped(path, status.st_ino, status.st_mtime_ns)
    except (OSError, ValueError, EOFError) as error:
        raise DamagedFileError(path, "it is missing or cut short") from error


@functools.lru_cache(maxsize=16)
def _mapped(path: str, *version: int) -> Array:
    return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))


@contextmanager
def _opened(image: str) -> Iterator[Image.Image]:
    Image.init()
    with Image.open(image, formats=[f for f in DECODED_FORMATS if f in Image.OPEN]) as opened:
        if opened.width * opened.height > MAX_PIXELS:
            raise UnreadableImageError(image, TOO_LARGE)
        yield opened


@contextmanager
def _naming_the_cause(image: str) -> Iterator[None]:
    try:
        yield
        return
    except (UnreadableImageError, MemoryError, ImportError):
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        cause = TOO_LARGE
    except UnidentifiedImageError:
        cause = refusal(image) or ("not an image" if os.path.getsize(image) else "an empty file")
    except Exception as error:  # decoders raise many types on damaged files
        cause = getattr(error, "strerror", None) or f"damaged: {error}"
    raise UnreadableImageError(image, cause)


def _from_pillow(image: Image.Image, remark: Finding | None = None) -> Decoded:
    image.load()
    try:
        image = ImageOps.exif_transpose(image)
    except Exception:  # broken EXIF data does not spoil the pixels
        image = image.copy()
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these to white
        return Decoded(values=np.asarray(image), remark=remark)
    return Decoded(picture=image, remark=remark)
