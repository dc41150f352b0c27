"""The cells of a CSV, TSV or xlsx file, as text."""

import csv
import datetime
import io
import itertools
import os
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from frozencal.data.problems import Problems
from frozencal.errors import InputError
from frozencal.storage.text import read_text_and_encoding

MAX_BYTES = 200_000_000
MAX_ROWS = 2_000_000

Row = tuple[int, list[str]]  # the line, counted as an editor does, and its cells

_SEPARATORS = ",;\t| "
_END = "\0"  # never in decoded text
_SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"}
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\ufeff]")


def read_sheets(path: str, problems: Problems) -> dict[str, Iterator[Row]]:
    """Each way to read the file, lazily: a workbook's sheets, or text with each separator."""
    _check_size(path, os.path.getsize(path))
    if is_workbook(path):
        sheets = _workbook_sheets(path)
    else:
        text, encoding = read_text_and_encoding(path)
        _check_rows(path, text.count("\n"))
        if not (encoding.startswith("utf") or text.isascii()):
            kind = f"Read as {encoding}; save as UTF-8 if accented names look wrong"
            problems.warn(kind, path)
        sheets = {separator: _text_rows(path, text, separator) for separator in _SEPARATORS}
    return {name: _tidy(rows) for name, rows in sheets.items()}


def cell_at(cells: Sequence[str], index: int) -> str:
    """A row may end before the header does."""
    return cells[index] if index < len(cells) else ""


def is_workbook(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(4) in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # xlsx; xls or encrypted


def _tidy(rows: Iterable[Row]) -> Iterator[Row]:
    for line, cells in rows:
        cells = [_INVISIBLE.sub("", cell).replace("\xa0", " ").strip() for cell in cells]
        cells = ["" if cell in _SPREADSHEET_ERRORS else cell for cell in cells]
        if any(cells):
            yield line, cells


def _text_rows(path: str, text: str, separator: str) -> Iterator[Row]:
    # An unclosed quote would silently swallow the rest of the file; it swallows `_END` too.
    lines = itertools.chain(io.StringIO(text.rstrip("\n") + "\n"), [_END])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(_END):
                break
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:  # a cell grew past the module's limit, for the same reason
        pass
    raise InputError(f'{path}, line {line}: a quote (") is never closed. Close or remove it.')


def _workbook_sheets(path: str) -> dict[str, Iterator[Row]]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()))
        # Given a file object, openpyxl goes by content and not by extension.
        with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            return {sheet.title: iter(_sheet_rows(path, sheet)) for sheet in visible}
    except InputError:
        raise
    except Exception as error:  # zip, XML and openpyxl errors share no base
        raise InputError(
            f"{path} is not a whole .xlsx workbook. Save it as .xlsx without a password, or as CSV."
        ) from error


def _sheet_rows(path: str, sheet: Any) -> list[Row]:
    sheet.reset_dimensions()  # some programs record a wrong size
    rows = []
    for line, cells in enumerate(sheet.iter_rows(), start=1):
        _check_rows(path, line)
        rows.append((line, [_as_shown(cell) for cell in cells]))
    return rows


def _as_shown(cell: Any) -> str:
    value = cell.value
    if value is None or cell.data_type == "e":  # an error such as #N/A is no value
        return ""
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if type(value) in (int, float) and value == int(value):
        digits = len(cell.number_format) if re.fullmatch("0+", cell.number_format or "") else 0
        return str(int(value)).zfill(digits)
    return str(value)


def _check_size(path: str, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{path} holds {size / 1e6:,.0f} MB, over the limit of {MAX_BYTES / 1e6:,.0f} MB for a "
            "label table. Drop the columns that are not needed."
        )


def _check_rows(path: str, rows: int) -> None:
    if rows > MAX_ROWS + 1:
        raise InputError(
            f"{path} is over the limit of {MAX_ROWS:,} rows for a label table. Use a part of it."
        )
