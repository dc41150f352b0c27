"""TIFFs that Pillow would misread: those of several bands, or of deep colour."""

from typing import Any

import numpy as np
from PIL import Image, ImageOps

from frozencal.arrays import Array
from frozencal.data.formats import MAX_PIXELS, TOO_LARGE, UnreadableImageError
from frozencal.findings import Finding

Bands = tuple[int, ...] | None

_GREY, _RGB = 1, 2  # a TIFF's photometric interpretations. Pillow reads all the others
_INTERLEAVED = 1
_PILLOW_GREYS = {"bool", "uint8", "uint16", "int16", "int32", "float32"}
_MOST_BANDS = 16
# By the orientation tag: whether to mirror left and right, and then the quarter turns.
_UPRIGHT = {2: (1, 0), 3: (0, 2), 4: (1, 2), 5: (1, 1), 6: (0, -1), 7: (1, -1), 8: (0, 1)}


def read_bands(path: str, bands: Bands) -> tuple[Array | None, Finding | None]:
    """The upright values to show, or None where Pillow reads the file well; and a remark."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page, series = tiff.pages.first, tiff.series[0]
        stored = series if _pages_are_bands(series, page, bands) else page
        remark = Finding("tiff_pages_unused") if stored.size < series.size else None
        if stored is page and _is_plain(page, bands):
            return None, remark
        if max(page.imagewidth * page.imagelength, stored.size / 4) > MAX_PIXELS:
            raise UnreadableImageError(path, TOO_LARGE)
        values = _upright_bands(path, stored, page)
        if not bands and _may_have_alpha(page) and _is_transparency(values[..., -1]):
            return None, remark
        chosen, guess = _choose(path, values.shape[2], page.photometric == _RGB, bands)
    values = values[..., [band - 1 for band in chosen]]
    return np.ascontiguousarray(values[..., 0] if len(chosen) == 1 else values), guess or remark


def _pages_are_bands(series: Any, page: Any, bands: Bands) -> bool:
    """Named as channels, or a small unnamed axis of an array. Others are depth or time."""
    if page.photometric != _GREY or page.samplesperpixel > 1 or series.ndim != 3:
        return False
    is_small = series.axes[0] == "Q" and min(series.shape) <= _MOST_BANDS
    return bool(bands or series.axes[0] == "C" or is_small)


def _is_plain(page: Any, bands: Bands) -> bool:
    if page.photometric == _GREY:
        return bool(page.samplesperpixel == 1 and page.dtype.name in _PILLOW_GREYS)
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
