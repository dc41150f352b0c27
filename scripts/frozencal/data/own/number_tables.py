"""The columns of a table that holds mostly numbers."""

import itertools
import re
import statistics
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from frozencal.arrays import Array
from frozencal.data.names import numbered_family
from frozencal.data.own.object_tables import opened_parquet
from frozencal.data.own.sheets import (
    HEADER_WITHIN,
    Row,
    best_sheet,
    field_at,
    first_rows,
    read_sheets,
)
from frozencal.errors import InputError

_MISSING = {"", "NA", "N/A", "NULL", "null"}
_UNNAMED_SERIES = ["", "0"]  # the header that pandas gives it
_LIST = re.compile(r"\[|-?\d*\.\d[\de+-]*\|")


class Columns(NamedTuple):
    by_header: dict[str, Array]  # a column of lists is a matrix
    guessed_encoding: str = ""


def parquet_columns(path: str) -> Columns:
    import pyarrow as pa
    import pyarrow.compute as pc

    with opened_parquet(path) as file:
        table = file.read()
        columns = {}
        for header, column in zip(table.column_names, table.columns, strict=True):
            is_whole = pa.types.is_integer(column.type) and not column.null_count
            if is_whole or pa.types.is_floating(column.type):
                columns[header] = column.to_numpy()
            elif hasattr(column.type, "value_field"):  # a list
                if len(pc.unique(pc.list_value_length(column))) != 1:
                    raise InputError(f"{path}: the lists in {header} differ in length. Mend them.")
                columns[header] = pc.list_flatten(column).to_numpy().reshape(len(column), -1)
            elif not (pa.types.is_nested(column.type) or pa.types.is_binary(column.type)):
                texts = ["" if value is None else str(value) for value in column.to_pylist()]
                columns[header] = np.array(texts, str)
    return Columns(columns)


def text_columns(path: str, encoding: str | None, is_text: Callable[[str], object]) -> Columns:
    """Columns without a header are numbered. Those whose header `is_text` stay as written."""
    sheets = read_sheets(path, encoding)
    sheet = best_sheet(sheets.by_name)
    header, start = _find_header(first_rows(sheet), is_text)
    rows = (row for row in itertools.islice(sheet(), start, None) if _is_data(row, header))
    early = list(itertools.islice(rows, HEADER_WITHIN))
    if not early:
        raise InputError(f"{path} has no rows. Write a row for each example.")
    if all(len(fields) == len(header) + 1 and fields[-1] for _, fields in early):
        header = ["", *header]  # R leaves its row numbers without a header
    numeric = _numeric_columns(header, early, is_text)
    others = sorted(set(range(len(header))) - set(numeric))
    texts: dict[int, list[str]] = {index: [] for index in others if header[index]}
    numbers = []
    for line, fields in itertools.chain(early, rows):
        if len(fields) < len(header) or any(fields[len(header) :]):
            fields = _fitted(path, line, fields, header, numeric)
        numbers.append(_numbers(path, line, [fields[index] for index in numeric]))
        for index, column in texts.items():
            column.append(fields[index])
    columns = dict(zip(numeric, np.array(numbers).T, strict=True))
    columns |= {index: _text_or_lists(column) for index, column in texts.items()}
    by_header = {header[index]: columns[index] for index in sorted(columns)}
    if len(by_header) < len(columns):
        raise InputError(f"{path} has two columns with one header. Rename one.")
    return Columns(by_header, sheets.guessed_encoding)


def _numeric_columns(
    header: list[str], early: list[Row], is_text: Callable[[str], object]
) -> list[int]:
    """Those of mostly numbers and their numbered kin, so that a slip in one is reported."""
    free = [index for index, name in enumerate(header) if name and not is_text(name)]
    families = {
        numbered_family(header[index])
        for index in free
        if sum(_is_number(field_at(fields, index)) for _, fields in early) > len(early) / 2
    }
    return [index for index in free if numbered_family(header[index]) in families]


def _find_header(early: list[Row], is_text: Callable[[str], object]) -> tuple[list[str], int]:
    """The header, numbered where the table has none, and the position of the first row under it."""
    if not early:
        return [], 0
    if early[0][1] == _UNNAMED_SERIES:
        return _UNNAMED_SERIES, 1
    filled = [0 if row[0].startswith("# ") else sum(map(bool, row)) for _, row in early]
    width = statistics.median_high(filled)
    fitting = (
        position
        for position, count in enumerate(filled)
        if count >= max(width - 1, min(width, 2))
        or (count and any(map(is_text, early[position][1])))
    )
    start = next(fitting, 0)  # what lies above is a title
    top, below = early[start][1], early[min(start + 1, len(early) - 1)][1]
    counted = [field for field in top if field]
    is_header = (
        any(map(is_text, top))
        or any(_is_number(b) and not _is_number(t) for t, b in zip(top, below, strict=False))
        or (len(counted) > 1 and counted == [str(number) for number in range(len(counted))])
    )
    if is_header:
        return top, start + 1
    return [str(index) if field else "" for index, field in enumerate(top)], start


def _is_data(row: Row, header: list[str]) -> bool:
    """Not a comment, nor the header again, as joined files have it."""
    return not row[1][0].startswith("# ") and (len(header) < 2 or row[1] != header)


def _is_number(text: str) -> bool:
    try:
        _number(text)
    except ValueError:
        return False
    return bool(text)


def _number(text: str) -> float:
    return np.nan if text in _MISSING else float(text.replace(",", ".").replace("\u2212", "-"))


def _fitted(
    path: str, line: int, fields: list[str], header: list[str], numeric: list[int]
) -> list[str]:
    if any(fields[len(header) :]) or len(fields) <= max(numeric, default=0):
        raise InputError(
            f"{path}, line {line}: {len(fields)} values, where the table has {len(header)} "
            "columns. Mend or remove the row."
        )
    return fields + [""] * (len(header) - len(fields))


def _numbers(path: str, line: int, fields: list[str]) -> Array:
    try:
        return np.array(fields, np.float64)
    except ValueError:  # decimal commas and missing values take the slow way
        has_points = any("." in field for field in fields)  # then a comma is no decimal mark
        for field in fields:
            if field and (not _is_number(field) or (has_points and "," in field)):
                raise InputError(
                    f'{path}, line {line}: "{field}" is no plain number. Mend it.'
                ) from None
        return np.array(list(map(_number, fields)))


def _text_or_lists(column: list[str]) -> Array:
    """A list of numbers in each field, as pandas and JSON write a vector, makes a matrix."""
    if _LIST.match(column[0]):
        with suppress(ValueError):
            return np.array([re.findall(r"[^\s,|\[\]]+", field) for field in column], np.float64)
    return np.array(column, str)
