"""Telling what `images=PATH` names."""

import os
import re
import statistics
import zipfile
from collections import Counter
from contextlib import suppress
from typing import Literal

from frozencal.data.formats import file_format, is_named_as_image
from frozencal.data.names import numbered_family
from frozencal.data.own.headers import matches_of
from frozencal.data.own.object_tables import opened_parquet
from frozencal.data.own.sheets import best_sheet, first_rows, read_sheets
from frozencal.errors import InputError
from frozencal.storage.files import PathLike

_ARRAY_SUFFIXES = (".npz", ".npy", ".pt", ".pth", ".safetensors", ".pkl", ".h5", ".hdf5", ".mat")
_ARRAY_FORMATS = ("a NumPy array", "a safetensors file")
_BOX = 4  # a label table may hold this many numbers in a list, or half as many as x1, x2
_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*(e[+-]?\d+)?", re.I)


def kind_of(path: PathLike) -> Literal["folder", "table", "features"]:
    """By the file's name and first rows. Its reader reports whatever is wrong with it."""
    path = str(path)
    if path.lower().endswith(_ARRAY_SUFFIXES) and not os.path.isdir(path):
        return "features"
    if not os.path.isfile(path):
        return "folder"
    with suppress(InputError, OSError, zipfile.BadZipFile):
        if _holds_features(path):
            return "features"
    return "table"


def _holds_features(path: str) -> bool:
    found = file_format(path)
    if found == "a Parquet file":
        with opened_parquet(path) as file:
            header, batch = file.schema_arrow.names, next(file.iter_batches(8), None)
        values = [list(map(str, row.values())) for row in batch.to_pylist()] if batch else []
        return bool(values) and _are_features(header, values)
    if found == "a zip archive":
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith((".npy", "/data.pkl")) for name in archive.namelist()):
                return True
    if found in _ARRAY_FORMATS:
        return True
    rows = [row for _, row in first_rows(best_sheet(read_sheets(path).by_name))]
    widest = [row for row in rows if len(row) >= statistics.median_low(map(len, rows)) - 1]
    return len(widest) > 1 and _are_features(widest[0], widest[1:])


def _are_features(header: list[str], rows: list[list[str]]) -> bool:
    """Many numbered columns of fractions or a long list of them; or fractions and no images."""
    fractions = {
        index: count
        for row in rows
        for index, value in enumerate(row[: len(header)])
        if (count := len(_FRACTION.findall(value))) and not is_named_as_image(value)
        if value.startswith("[") or "|" in value or _FRACTION.fullmatch(value)
    }
    sizes = Counter(map(numbered_family, header))
    if any(n > _BOX or sizes[numbered_family(header[i])] > _BOX / 2 for i, n in fractions.items()):
        return True
    has_images = matches_of(header, "path", {}) or any(map(is_named_as_image, rows[0]))
    return sum(fractions.values()) > 1 and not has_images
