"""The content hash of each example."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
from tqdm import tqdm

from frozencal.data.images import UnreadableImageError, open_image, open_store
from frozencal.data.own.feature_files import open_feature_file
from frozencal.records.arrays import Array
from frozencal.storage.files import file_digest

Hashed = tuple[str, str]  # the hash ("" if unreadable), and what is wrong, if anything

_LENGTH = 32  # hexadecimal digits
_IN_FLIGHT = 1024
_DARK = 16  # of 255: as bright as 12-bit data gets in a 16-bit file


def hash_images(rows: pd.DataFrame, *, decode: bool, threads: int) -> list[Hashed]:
    """Hash pixels, which proves a file readable and sees through a lossless change of format.

    Without `decode`, files are hashed by their bytes, which is many times quicker.
    """

    def hash_one(image: str, row: int) -> Hashed:
        try:
            if row >= 0:
                return _digest(open_store(image)[row]), ""
            if not decode:
                return file_digest(image)[:_LENGTH], ""
            pixels = np.asarray(open_image(image))
            remark = "Nearly black images; scale 12-bit data to the full range"
            return _digest(pixels), remark if pixels.max() <= _DARK else ""
        except UnreadableImageError as error:
            return "", error.cause
        except OSError as error:
            return "", str(error.strerror)

    images, store_rows = rows["image"].tolist(), rows["row"].tolist()
    hashed: list[Hashed] = []
    progress = tqdm(total=len(rows), desc="checking images", delay=3, leave=False, disable=None)
    with ThreadPoolExecutor(threads) as pool, progress:
        apply = pool.map if threads > 1 and min(store_rows, default=0) < 0 else map
        for start in range(0, len(rows), _IN_FLIGHT):
            batch = slice(start, start + _IN_FLIGHT)
            hashed += apply(hash_one, images[batch], store_rows[batch])
            progress.update(len(hashed) - start)
    return hashed


def hash_features(rows: pd.DataFrame, path: str) -> list[Hashed]:
    hashed = [
        (_digest(values), "") if np.isfinite(values).all() else ("", "NaN or infinite")
        for piece in open_feature_file(path).pieces()
        for values in piece
    ]
    return [hashed[row] for row in rows["row"]]


def _digest(values: Array) -> str:
    digest = hashlib.sha256(repr(values.shape).encode())
    digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()[:_LENGTH]
