"""The content hash of each example."""

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

from frozencal.arrays import Array
from frozencal.data.formats import UnreadableImageError
from frozencal.data.images import decode, open_image, open_store, require_whole
from frozencal.data.intensities import Range, measured_range
from frozencal.data.manifest import HASH_LENGTH
from frozencal.data.own.feature_files import FeatureFile
from frozencal.data.rendering import AS_STORED, Rendering
from frozencal.files import file_digest
from frozencal.findings import Finding

_IN_FLIGHT = 1024
_FEW_LEVELS = 16  # of 255: as many as 12-bit data gets in a 16-bit range


class Hashed(NamedTuple):
    hash: str  # "" if unreadable
    remark: Finding | None = None
    is_deep: bool = False  # the hash is of stored values, which a rendering has yet to show
    extremes: Range | None = None  # of values that need an intensity range
    cause: str = ""  # why it is unreadable


def hash_pixels(rows: pd.DataFrame, bands: tuple[int, ...] | None, threads: int) -> list[Hashed]:
    """Decoding proves a file readable, and sees through a lossless change of format."""

    def hash_one(image: str) -> Hashed:
        decoded = decode(image, bands)
        if (values := decoded.values) is not None:
            extremes = None if values.dtype == np.uint8 else measured_range(values)
            return Hashed(_digest(values, values.dtype.str), decoded.remark, True, extremes)
        pixels = np.asarray(decoded.rendered(AS_STORED))
        dark = Finding("nearly_black") if pixels.max() <= _FEW_LEVELS else None
        return Hashed(_digest(pixels), decoded.remark or dark)

    return _each_image(rows, hash_one, threads)


def hash_files(rows: pd.DataFrame, threads: int) -> list[Hashed]:
    """Hash the bytes of files that decode, which is several times quicker than their pixels."""

    def hash_one(image: str) -> Hashed:
        require_whole(image)
        return Hashed(file_digest(image)[:HASH_LENGTH])

    return _each_image(rows, hash_one, threads)


def hash_rendered(rows: pd.DataFrame, rendering: Rendering, threads: int) -> list[Hashed]:
    """Hash deep images as the backbone will see them."""

    def hash_one(image: str) -> Hashed:
        pixels = np.asarray(open_image(image, rendering=rendering))
        remark = Finding("few_grey_levels", levels=_FEW_LEVELS)
        return Hashed(_digest(pixels), remark if np.ptp(pixels) < _FEW_LEVELS else None)

    return _each_image(rows, hash_one, threads)


def hash_features(rows: pd.DataFrame, file: FeatureFile) -> list[Hashed]:
    hashed: list[Hashed] = []
    for piece in file.pieces():
        shape = repr(piece.shape[1:]).encode()
        finite = np.isfinite(piece).all(axis=1).reshape(-1).tolist()
        for values, is_finite in zip(np.ascontiguousarray(piece), finite, strict=True):
            # Sure predictions are often equal, without being copies of one example.
            salt = str(len(hashed)).encode() if file.outputs else b""
            digest = hashlib.sha256(salt + shape + values.tobytes()).hexdigest()[:HASH_LENGTH]
            hashed.append(Hashed(digest) if is_finite else Hashed("", cause="NaN or infinite"))
    return [hashed[row] for row in rows["row"].tolist()]


def _each_image(
    rows: pd.DataFrame, hash_file: Callable[[str], Hashed], threads: int
) -> list[Hashed]:
    def hash_one(image: str, row: int) -> Hashed:
        try:
            return Hashed(_digest(open_store(image)[row])) if row >= 0 else hash_file(image)
        except UnreadableImageError as error:
            return Hashed("", cause=error.cause)
        except OSError as error:
            return Hashed("", cause=str(error.strerror))

    images: Sequence[str] = rows["image"].tolist()
    store_rows = rows["row"].tolist()
    hashed: list[Hashed] = []
    progress = tqdm(total=len(rows), desc="checking images", delay=3, leave=False, disable=None)
    with ThreadPoolExecutor(threads) as pool, progress:
        apply = pool.map if threads > 1 and min(store_rows, default=0) < 0 else map
        for start in range(0, len(rows), _IN_FLIGHT):
            batch = slice(start, start + _IN_FLIGHT)
            hashed += apply(hash_one, images[batch], store_rows[batch])
            progress.update(len(hashed) - start)
    return hashed


def _digest(values: Array, kind: str = "") -> str:
    digest = hashlib.sha256(f"{kind}{values.shape!r}".encode())
    digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()[:HASH_LENGTH]
