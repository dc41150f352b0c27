"""Opening any image as upright 8-bit RGB."""

import functools
import os

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from frozencal.data.formats import DECODED_FORMATS, refusal
from frozencal.errors import DamagedFileError, InputError
from frozencal.records.arrays import Array
from frozencal.storage.freshness import require_unchanged

MAX_PIXELS = 80_000_000


class UnreadableImageError(InputError):
    def __init__(self, image: str, cause: str) -> None:
        super().__init__(f"{image} cannot be read ({cause}). Replace or remove it.")
        self.cause = cause


def open_image(image: str, row: int = -1) -> Image.Image:
    """Decode a file by its content, or take `row` of a packed store. Safe in threads."""
    if row >= 0:
        return Image.fromarray(np.array(open_store(image)[row])).convert("RGB")
    require_unchanged(image)
    too_large = f"over the limit of {MAX_PIXELS // 10**6} megapixels: scale it down"
    try:
        Image.init()
        with Image.open(image, formats=[f for f in DECODED_FORMATS if f in Image.OPEN]) as opened:
            if opened.width * opened.height <= MAX_PIXELS:
                return upright_rgb(opened)
        cause = too_large
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        cause = too_large
    except UnidentifiedImageError:
        cause = refusal(image) or ("not an image" if os.path.getsize(image) else "an empty file")
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        cause = getattr(error, "strerror", None) or f"damaged: {error}"
    raise UnreadableImageError(image, cause)


def upright_rgb(image: Image.Image) -> Image.Image:
    return _to_rgb(_upright(image))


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


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    try:
        return ImageOps.exif_transpose(image)
    except Exception:  # broken EXIF data does not spoil the pixels
        return image


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_to_8_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _to_8_bits(values: Array) -> Array:
    """Scale deep greys, which Pillow's own conversion clips to white.

    The type's usual range is kept where the values fit it, so that images stay comparable.
    """
    white = 1 if values.dtype.kind == "f" else 65535
    values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    if low >= 0 and high <= white:
        low, high = 0, white
    return np.rint((values - low) * (255 / ((high - low) or 1))).astype(np.uint8)
