"""TIFFs that Pillow would misread: those of several bands, or of deep colour."""

from typing import Any

import numpy as np
from PIL import Image

from frozencal.data.formats import MAX_PIXELS, TOO_LARGE, UnreadableImageError
from frozencal.records.arrays import Array

_GREY, _RGB = 1, 2  # a TIFF's photometric interpretations. Pillow reads all the others
_PILLOW_GREYS = {"bool", "uint8", "uint16", "int16", "int32", "float32"}
_MOST_BANDS = 16
# By the orientation tag: whether to mirror left and right, and then the quarter turns.
_UPRIGHT = {2: (1, 0), 3: (0, 2), 4: (1, 2), 5: (1, 1), 6: (0, -1), 7: (1, -1), 8: (0, 1)}


def read_bands(path: str, bands: tuple[int, ...] | None) -> tuple[Array | None, str]:
    """The upright values to show, or None where Pillow reads the file well; and a remark."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page, series = tiff.pages.first, tiff.series[0]
        if page.photometric not in (_GREY, _RGB):
            return None, ""
        is_colour, count = page.photometric == _RGB, page.samplesperpixel
        has_alpha = any(page.extrasamples) and count == (4 if is_colour else 2)
        is_layered = count == 1 and series.ndim == 3 and (bool(bands) or _pages_are_bands(series))
        remark = (
            ""
            if is_layered or series.size == page.size
            else "TIFFs of several pages; only the first is used"
        )
        is_plain_grey = count == 1 and not is_layered and page.dtype.name in _PILLOW_GREYS
        is_plain_colour = is_colour and count == 3 and page.dtype == np.uint8 and not bands
        if is_plain_grey or is_plain_colour:
            return None, remark
        stored = series if is_layered else page
        if max(page.imagewidth * page.imagelength, stored.size / 4) > MAX_PIXELS:
            raise UnreadableImageError(path, TOO_LARGE)
        values = _bands_last(path, stored, page)
        is_pillows = page.dtype == np.uint8 or (
            is_colour and page.dtype == np.uint16 and page.planarconfig == 1
        )
        if has_alpha and is_pillows and not bands and _is_transparency(values[..., -1]):
            return None, remark
        mirror, turns = _UPRIGHT.get(page.tags.valueof("Orientation"), (0, 0))

    count = values.shape[2]
    if count > 3 and is_colour and not bands:
        remark = "TIFFs with more bands than red, green and blue; the rest are not used"
    elif count == 3 and not is_colour and not bands:
        remark = "TIFFs whose three bands were taken as red, green and blue; set `bands` if not"
    chosen = [1] if count == 1 else bands or ([1, 2, 3] if is_colour or count == 3 else [])
    if not chosen or max(chosen) > count:
        fix = "choose one, or three for red, green and blue, such as `bands: [1]`"
        raise UnreadableImageError(path, f"it has {count} bands: {fix}")
    values = values[..., [band - 1 for band in chosen]]
    values = np.rot90(np.fliplr(values) if mirror else values, turns)
    return np.ascontiguousarray(values[..., 0] if len(chosen) == 1 else values), remark


def _pages_are_bands(series: Any) -> bool:
    """Named as channels, or a small unnamed axis of an array. Others are depth or time."""
    return series.axes[0] == "C" or (series.axes[0] == "Q" and min(series.shape) <= _MOST_BANDS)


def _bands_last(path: str, stored: Any, page: Any) -> Array:
    import tifffile

    codecs = tifffile.TIFF
    if page.compression in codecs.DECOMPRESSORS and page.predictor in codecs.UNPREDICTORS:
        values: Array = stored.asarray()
    elif page.photometric == _RGB and page.planarconfig == 1 and page.dtype.kind == "u":
        with Image.open(path, formats=["TIFF"]) as opened:  # it has LZW and JPEG, at 8 bits
            opened.getexif().pop(0x0112, None)  # the orientation is applied later
            return np.asarray(opened)
    else:
        fix = "install imagecodecs, or save it with Deflate"
        raise UnreadableImageError(
            path, f"its bands are compressed by {page.compression.name}: {fix}"
        )
    if values.ndim == 2:
        return values[..., None]
    named = max(stored.axes.find("S"), stored.axes.find("C"))
    is_last = values.shape[2] <= _MOST_BANDS < values.shape[0]
    return np.moveaxis(values, named if named >= 0 else 2 if is_last else 0, -1)


def _is_transparency(band: Array) -> bool:
    """Programs tag any fourth band as alpha. A real one is mostly opaque where it is not clear."""
    opaque = np.count_nonzero(band == np.iinfo(band.dtype).max)
    return bool(2 * opaque >= np.count_nonzero(band))
