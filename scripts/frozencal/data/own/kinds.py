"""Telling what `images=PATH` names. Every invocation asks, so only the file's start is read."""

import os
import re
import statistics
import tempfile
import zipfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Literal

from frozencal.data.formats import file_format, is_named_as_image
from frozencal.data.names import numbered_family
from frozencal.data.own.headers import matches_of
from frozencal.data.own.object_tables import opened_parquet
from frozencal.data.own.sheets import best_sheet, first_rows, read_sheets
from frozencal.errors import InputError
from frozencal.files import PathLike

_ARRAY_SUFFIXES = (".npz", ".npy", ".pt", ".pth", ".safetensors", ".pkl", ".h5", ".hdf5", ".mat")
_START = 1 << 18  # bytes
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
    match file_format(path):
        case "a zip archive":
            with zipfile.ZipFile(path) as archive:
                return any(name.endswith((".npy", "/data.pkl")) for name in archive.namelist())
        case "a Parquet file":
            rows = _first_parquet_rows(path)
        case "":
            rows = _first_text_rows(path)
        case other:
            return other in ("a NumPy array", "a safetensors file")
    return len(rows) > 1 and _are_features(rows[0], rows[1:])


def _first_parquet_rows(path: str) -> list[list[str]]:
    with opened_parquet(path) as file:
        header, batch = file.schema_arrow.names, next(file.iter_batches(8), None)
    return [header, *(list(map(str, row.values())) for row in (batch.to_pylist() if batch else []))]


def _first_text_rows(path: str) -> list[list[str]]:
    """Without a title."""
    with open(path, "rb") as file:
        start = file.read(_START)
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "start")
        copy.write_bytes(start if len(start) < _START else start.rpartition(b"\n")[0])
        rows = [row for _, row in first_rows(best_sheet(read_sheets(str(copy)).by_name))]
    return [row for row in rows if len(row) >= statistics.median_low(map(len, rows)) - 1]


def _are_features(header: list[str], rows: list[list[str]]) -> bool:
    """Many numbered columns of fractions or a long list of them; or fractions and no images."""
    fractions = {
        index: count
        for row in rows
        for index, value in enumerate(row[: len(header)])
        if (count := _fractions_in(value))
    }
    sizes = Counter(map(numbered_family, header))
    if any(n > _BOX or sizes[numbered_family(header[i])] > _BOX / 2 for i, n in fractions.items()):
        return True
    has_images = matches_of(header, "path", {}) or any(map(is_named_as_image, rows[0]))
    return sum(fractions.values()) > 1 and not has_images


def _fractions_in(value: str) -> int:
    is_list = value.startswith("[") or "|" in value
    return len(_FRACTION.findall(value)) if is_list else bool(_FRACTION.fullmatch(value))
