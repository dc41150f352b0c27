"""The fields of a table, as text: from CSV and its kin, JSON, xlsx or Parquet."""

import csv
import datetime
import io
import itertools
import os
import re
import statistics
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from frozencal.data.formats import file_format
from frozencal.data.own.object_tables import json_rows, parquet_rows
from frozencal.data.own.table_limits import check_rows, check_size
from frozencal.errors import InputError
from frozencal.files import read_text_and_encoding

HEADER_WITHIN = 50  # rows that are not blank

Row = tuple[int, list[str]]  # the line, counted as an editor does, and its fields
Sheet = Callable[[], Iterator[Row]]  # reads the rows that are not blank, from the top

_SEPARATORS = ",;\t| "
_END = "\0"  # never in decoded text
_SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"}
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\ufeff]")
_JSON = re.compile(r'(?:(?://|`).*\n)?\s*(\[\s*)?\{\s*"')


class Sheets(NamedTuple):
    by_name: dict[str, Sheet]  # a workbook's sheets, or text under each separator
    guessed_encoding: str = ""  # only where the guess may be wrong


def read_sheets(path: str, encoding: str | None = None) -> Sheets:
    """Each way to read the file."""
    check_size(path, os.path.getsize(path))
    found = file_format(path)
    if is_workbook(path):
        return _held(_workbook_sheets(path))
    if found == "a Parquet file":
        return _held({"": parquet_rows(path)})
    if found:
        raise InputError(f"{path} is {found}, not a table. Save the labels as CSV or xlsx.")
    text, used = read_text_and_encoding(path, encoding)
    guessed = "" if encoding or used.startswith("utf") or text.isascii() else used
    if _JSON.match(text):
        return Sheets(_held({"": json_rows(path, text)}).by_name, guessed)
    check_rows(path, text.count("\n"))

    def separated(separator: str) -> Iterator[Row]:
        return _tidy(_text_rows(path, text, separator))

    return Sheets({separator: partial(separated, separator) for separator in _SEPARATORS}, guessed)


def first_rows(sheet: Sheet) -> list[Row]:
    """As many early rows as can be read. Quotes need not pair up under a wrong separator."""
    rows: list[Row] = []
    try:
        for row in itertools.islice(sheet(), HEADER_WITHIN):
            rows.append(row)
    except InputError:
        pass
    return rows


def best_sheet(sheets: Mapping[str, Sheet]) -> Sheet:
    """The first that divides most rows alike. Commas may be decimal, and spaces part of a label."""
    for name in sorted(sheets, key=lambda name: {",": 1, " ": 2}.get(name, 0)):
        rows = [row for _, row in first_rows(sheets[name])]
        width = statistics.median_high(map(len, rows)) if rows else 0
        alike = [row for row in rows if len(row) == width]
        if width > 1 and (name != " " or any(re.match(r"-?[\d.]+(e|$)", v) for v in alike[-1])):
            return sheets[name]
    return next((sheet for sheet in sheets.values() if first_rows(sheet)), lambda: iter([]))


def field_at(fields: Sequence[str], index: int) -> str:
    """A row may end before the header does."""
    return fields[index] if index < len(fields) else ""


def is_workbook(path: str) -> bool:
    return file_format(path) in ("a zip archive", "an old or encrypted Office file")


def _held(sheets: dict[str, list[Row]]) -> Sheets:
    return Sheets({name: partial(_tidy, rows) for name, rows in sheets.items()})


def _tidy(rows: Iterable[Row]) -> Iterator[Row]:
    for line, fields in rows:
        joined = "".join(fields)
        if not joined.isascii():
            fields = [_INVISIBLE.sub("", field).replace("\xa0", " ") for field in fields]
        fields = list(map(str.strip, fields))
        if "#" in joined:
            fields = ["" if field in _SPREADSHEET_ERRORS else field for field in fields]
        if any(fields):
            yield line, fields


def _text_rows(path: str, text: str, separator: str) -> Iterator[Row]:
    # An unclosed quote would silently swallow the rest of the file; it swallows `_END` too.
    lines = itertools.chain(io.StringIO(text.rstrip("\n") + "\n"), [_END])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for fields in reader:
            if fields == [_END]:
                return
            if fields and fields[-1].endswith(_END):
                break
            yield line, fields
            line = reader.line_num + 1
    except csv.Error:  # a field grew past the module's limit, for the same reason
        pass
    raise InputError(f'{path}, line {line}: a quote (") is never closed. Close or remove it.')


def _workbook_sheets(path: str) -> dict[str, list[Row]]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
        # Given a file object, openpyxl goes by content and not by extension.
        with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            return {sheet.title: _sheet_rows(path, sheet) for sheet in visible}
    except InputError:
        raise
    except Exception as error:  # zip, XML and openpyxl errors share no base
        raise InputError(
            f"{path} is not a whole .xlsx workbook. Save it as .xlsx without a password, or as CSV."
        ) from error


def _sheet_rows(path: str, sheet: Any) -> list[Row]:
    sheet.reset_dimensions()  # some programs record a wrong size
    rows = []
    for line, fields in enumerate(sheet.iter_rows(), start=1):
        check_rows(path, line)
        rows.append((line, [_as_shown(stored) for stored in fields]))
    return rows


def _as_shown(stored: Any) -> str:
    value = stored.value
    if value is None or stored.data_type == "e":  # an error such as #N/A is no value
        return ""
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if type(value) in (int, float) and value == int(value):
        digits = len(stored.number_format) if re.fullmatch("0+", stored.number_format or "") else 0
        return str(int(value)).zfill(digits)
    return str(value)
