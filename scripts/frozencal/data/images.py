"""Opening any image as upright 8-bit RGB."""

import functools
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from frozencal.arrays import Array
from frozencal.data.folders import (
    DECODED_FORMATS,
    MAX_PIXELS,
    TOO_LARGE,
    UnreadableImageError,
    is_tiff,
    refusal,
)
from frozencal.errors import DamagedFileError
from frozencal.files import require_unchanged
from frozencal.findings import Finding


@dataclass(frozen=True)
class Rendering:
    """It changes deep (16-bit or float) and multi-band images only."""

    intensity_range: tuple[float, float] | None = None  # the values shown as black and as white
    bands: tuple[int, ...] | None = None  # of a TIFF, from 1: one grey, or red, green and blue
    negatives: bool = False  # deep white-is-zero TIFFs are not inverted, as old models learnt them


AS_STORED = Rendering()
_NEARLY_WHITE = 240


@dataclass(frozen=True)
class Decoded:
    """An upright image: a `picture` that has one way to be shown, or `values` that need a range."""

    picture: Image.Image | None = None
    values: Array | None = None  # [height, width] or [height, width, 3]
    remark: Finding | None = None  # on what was left out of it
    is_zero_white: bool = False  # of `values`
    lacks_low_bits: bool = False  # Pillow read 16-bit colour by its upper 8

    def rendered(self, rendering: Rendering) -> Image.Image:
        if self.values is not None:
            shown = to_8_bits(self.values, rendering.intensity_range)
            is_inverted = self.is_zero_white and not rendering.negatives
            return Image.fromarray(255 - shown if is_inverted else shown).convert("RGB")
        assert self.picture is not None
        if not self.picture.has_transparency_data:
            return self.picture.convert("RGB")
        return _laid_on(self.picture, "black") if self.is_blank_on_white else self._on_white

    @property
    def is_blank_on_white(self) -> bool:
        """As white strokes on a transparent ground are."""
        if self.picture is None or not self.picture.has_transparency_data:
            return False
        if np.asarray(self._on_white).min() < _NEARLY_WHITE:
            return False
        return bool(np.ptp(np.asarray(_laid_on(self.picture, "black"))))

    @functools.cached_property
    def _on_white(self) -> Image.Image:
        assert self.picture is not None
        return _laid_on(self.picture, "white")


def _laid_on(picture: Image.Image, colour: str) -> Image.Image:
    ground = Image.new("RGBA", picture.size, colour)
    return Image.alpha_composite(ground, picture.convert("RGBA")).convert("RGB")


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
        decoded = read_bands(image, bands) if is_tiff(image) else Decoded()
        if decoded.values is not None:
            return decoded
        with _opened(image) as opened:
            return _from_pillow(opened, decoded.remark)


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
    # Pillow inverts such a TIFF only up to 8 bits.
    is_zero_white = getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == _ZERO_WHITE
    lacks_low_bits = any(";16" in str(tile[3]) for tile in getattr(image, "tile", []))
    image.load()
    try:
        image = ImageOps.exif_transpose(image)
    except Exception:  # broken EXIF data does not spoil the pixels
        image = image.copy()
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these to white
        return Decoded(values=np.asarray(image), remark=remark, is_zero_white=is_zero_white)
    return Decoded(picture=image, remark=remark, lacks_low_bits=lacks_low_bits)


# Deep images: which stored values become black and white.

Range = tuple[float, float]

_UNIT, _BYTE, _WORD = (0.0, 1.0), (0.0, 255.0), (0.0, 65535.0)
_USUAL_FILL = 0.25  # a dataset that spans this much of a usual range is shown in that range
_NO_DATA = (-999, -9999, -32767, -32768, -99999)  # as maps and instruments mark a missing pixel
_NO_DATA_BEYOND = 1e20
_FAR = 20  # an extreme value this many spreads away from all others is a mark too


def to_8_bits(values: Array, ends: Range | None) -> Array:
    """Scale to `ends`. Without them: to the type's usual range if it fits, else to its own."""
    if values.dtype == np.uint8:
        return values
    usual = _usual_ranges(values.dtype.kind == "f", values.ndim == 3)
    is_16_bit_colour = values.ndim == 3 and values.dtype.kind == "u" and values.itemsize == 2
    with np.errstate(over="ignore"):
        floats = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
        own = float(floats.min()), float(floats.max())
        low, high = ends or next((each for each in usual if _holds(each, own)), own)
        if is_16_bit_colour and (low, high) == _WORD:
            return (values >> 8).astype(np.uint8)  # as Pillow reads 16-bit colour in a PNG
        scaled = np.rint((floats - low) * (255 / ((high - low) or 1)))
    return np.where(np.isfinite(values), scaled.clip(0, 255), 0).astype(np.uint8)


def measured_range(values: Array) -> Range | None:
    """The lowest and highest values of one image, without its marks for missing pixels."""
    values = values[np.abs(values.astype(np.float64)) < _NO_DATA_BEYOND]
    levels = np.unique(values).astype(np.float64)
    if len(levels) and levels[0] in _NO_DATA:
        levels = levels[1:]
    if len(levels) > 3:
        inner = levels[-2] - levels[1]
        start = int(levels[1] - levels[0] > _FAR * inner)
        levels = levels[start : len(levels) - int(levels[-1] - levels[-2] > _FAR * inner)]
    return (float(levels[0]), float(levels[-1])) if len(levels) else None


def dataset_range(ranges: Iterable[Range]) -> Range:
    """One range for all images, so that equal values look equal in each."""
    lows, highs = zip(*ranges, strict=True)
    low, high = min(lows), max(highs)
    for usual in (_UNIT, _BYTE, _WORD):
        if _holds(usual, (low, high)) and high - low >= _USUAL_FILL * usual[1]:
            return usual
    return low, high if high > low else low + 1


def _usual_ranges(is_float: bool, is_colour: bool) -> list[Range]:
    return [_UNIT if is_float else _WORD, *([_BYTE] if is_colour else [])]


def _holds(outer: Range, inner: Range) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


# TIFFs that Pillow would misread: those of several bands, or of deep colour.

Bands = tuple[int, ...] | None

_PHOTOMETRIC = 262  # the tag that says what the values mean
_ZERO_WHITE, _GREY, _RGB = 0, 1, 2  # Pillow reads all the other meanings
_INTERLEAVED = 1
# The deep greys that Pillow reads, by byte order. Other big-endian ones it garbles if compressed.
_PILLOW_GREYS = {
    (_GREY, "<"): ["uint16", "int16", "int32", "float32"],
    (_GREY, ">"): ["uint16"],
    (_ZERO_WHITE, "<"): ["uint16", "float32"],
    (_ZERO_WHITE, ">"): [],
}
_MOST_BANDS = 16
# By the orientation tag: whether to mirror left and right, and then the quarter turns.
_UPRIGHT = {2: (1, 0), 3: (0, 2), 4: (1, 2), 5: (1, 1), 6: (0, -1), 7: (1, -1), 8: (0, 1)}


def read_bands(path: str, bands: Bands) -> Decoded:
    """The upright values to show, or none where Pillow reads the file well."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page, series = tiff.pages.first, tiff.series[0]
        stored = series if _pages_are_bands(series, page, bands) else page
        remark = Finding("tiff_pages_unused") if stored.size < series.size else None
        if stored is page and _is_plain(page, bands):
            return Decoded(remark=remark)
        if max(page.imagewidth * page.imagelength, stored.size / 4) > MAX_PIXELS:
            raise UnreadableImageError(path, TOO_LARGE)
        values = _upright_bands(path, stored, page)
        if not bands and _may_have_alpha(page) and _is_transparency(values[..., -1]):
            return Decoded(remark=remark)
        chosen, guess = _choose(path, values.shape[2], page.photometric == _RGB, bands)
        is_zero_white = page.tags.valueof(_PHOTOMETRIC) == _ZERO_WHITE
    values = values[..., [band - 1 for band in chosen]]
    values = np.ascontiguousarray(values[..., 0] if len(chosen) == 1 else values)
    return Decoded(None, values, guess or remark, is_zero_white, values.dtype != page.dtype)


def _pages_are_bands(series: Any, page: Any, bands: Bands) -> bool:
    """Named as channels, or a small unnamed axis of an array. Others are depth or time."""
    if page.photometric != _GREY or page.samplesperpixel > 1 or series.ndim != 3:
        return False
    is_small = series.axes[0] == "Q" and min(series.shape) <= _MOST_BANDS
    return bool(bands or series.axes[0] == "C" or is_small)


def _is_plain(page: Any, bands: Bands) -> bool:
    if page.photometric in (_ZERO_WHITE, _GREY):
        known = _PILLOW_GREYS[page.photometric, page.parent.byteorder]
        return bool(page.samplesperpixel == 1 and page.dtype.name in ("bool", "uint8", *known))
    if page.photometric == _RGB:
        return bool(page.samplesperpixel == 3 and page.dtype == np.uint8 and not bands)
    return True


def _is_pillows_colour(page: Any) -> bool:
    """Pillow reads interleaved 16-bit colour by its upper 8 bits."""
    is_word = page.dtype == np.uint16 and page.planarconfig == _INTERLEAVED
    return bool(page.photometric == _RGB and (page.dtype == np.uint8 or is_word))


def _may_have_alpha(page: Any) -> bool:
    is_grey = page.samplesperpixel == 2 and page.dtype == np.uint8
    is_colour = page.samplesperpixel == 4 and _is_pillows_colour(page)
    return any(page.extrasamples) and (is_grey or is_colour)


def _is_transparency(band: Array) -> bool:
    """Programs tag any fourth band as alpha. A real one is mostly opaque where it is not clear."""
    opaque = np.count_nonzero(band == np.iinfo(band.dtype).max)
    return bool(2 * opaque >= np.count_nonzero(band))


def _upright_bands(path: str, stored: Any, page: Any) -> Array:
    """[height, width, bands]."""
    from tifffile import TIFF

    if page.compression not in TIFF.DECOMPRESSORS or page.predictor not in TIFF.UNPREDICTORS:
        if not (_is_pillows_colour(page) or _may_have_alpha(page)):
            fix = "install imagecodecs, or save it with Deflate"
            raise UnreadableImageError(path, f"its bands use {page.compression.name}: {fix}")
        with Image.open(path, formats=["TIFF"]) as opened:  # it has LZW and JPEG
            return np.asarray(ImageOps.exif_transpose(opened))
    values: Array = stored.asarray()
    if values.ndim == 2:
        values = values[..., None]
    else:
        named = max(stored.axes.find("S"), stored.axes.find("C"))
        is_last = values.shape[2] <= _MOST_BANDS < values.shape[0]
        values = np.moveaxis(values, named if named >= 0 else 2 if is_last else 0, -1)
    mirror, turns = _UPRIGHT.get(page.tags.valueof("Orientation"), (0, 0))
    return np.rot90(np.fliplr(values) if mirror else values, turns)


def _choose(
    path: str, count: int, is_colour: bool, bands: Bands
) -> tuple[tuple[int, ...], Finding | None]:
    """The bands to show, and a remark if that is a guess."""
    if count == 1:
        return (1,), None
    if bands and max(bands) <= count:
        return bands, None
    if not bands and is_colour:
        return (1, 2, 3), Finding("tiff_bands_unused") if count > 3 else None
    if not bands and count == 3:
        return (1, 2, 3), Finding("tiff_bands_guessed")
    fix = "choose one, or three for red, green and blue, such as `bands: [1]`"
    raise UnreadableImageError(path, f"it has {count} bands: {fix}")
