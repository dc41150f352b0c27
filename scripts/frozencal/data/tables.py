"""The one reader of tables: CSV and its kin, JSON, xlsx and Parquet."""

import csv
import datetime
import io
import itertools
import json
import os
import re
import statistics
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from frozencal.data.folders import file_format
from frozencal.data.names import bare, split_named
from frozencal.errors import InputError, did_you_mean
from frozencal.files import read_text

# The fields of a table, as text: from CSV and its kin, JSON, xlsx or Parquet.

HEADER_WITHIN = 50  # rows that are not blank

Line = tuple[int, list[str]]  # the line, counted as an editor does, and its fields
Sheet = Callable[[], Iterator[Line]]  # reads the rows that are not blank, from the top

_NAME_THE_ENCODING = (
    "Save it as UTF-8, or set `encoding`: cp1252 for Western languages, cp1250 for Central "
    "European, cp1251 for Cyrillic, cp932 for Japanese, gb18030 for Chinese, cp949 for Korean, "
    "mac-roman for an old Mac's, utf-16-le for UTF-16 without a byte-order mark."
)
_SEPARATORS = ",;\t| "
_END = "\0"  # never in decoded text
_SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"}
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\ufeff]")
_JSON = re.compile(r'(?:(?://|`).*\n)?\s*(\[\s*)?\{\s*"')


class Sheets(NamedTuple):
    by_name: dict[str, Sheet]  # a workbook's sheets, or text under each separator


def read_sheets(path: str, encoding: str | None = None) -> Sheets:
    """Each way to read the file."""
    check_size_limit(path, os.path.getsize(path))
    found = file_format(path)
    if is_workbook(path):
        return _held(_workbook_sheets(path))
    if found == "a Parquet file":
        return _held({"": parquet_rows(path)})
    if found:
        raise InputError(f"{path} is {found}, not a table. Save the labels as CSV or xlsx.")
    text = read_text(path, encoding, _NAME_THE_ENCODING)
    if _JSON.match(text):
        return _held({"": json_rows(path, text)})
    check_row_limit(path, text.count("\n"))

    def separated(separator: str) -> Iterator[Line]:
        return _tidy(_text_rows(path, text, separator))

    return Sheets({separator: partial(separated, separator) for separator in _SEPARATORS})


def first_rows(sheet: Sheet) -> list[Line]:
    """As many early rows as can be read. Quotes need not pair up under a wrong separator."""
    rows: list[Line] = []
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


def _held(sheets: dict[str, list[Line]]) -> Sheets:
    return Sheets({name: partial(_tidy, rows) for name, rows in sheets.items()})


def _tidy(rows: Iterable[Line]) -> Iterator[Line]:
    for line, fields in rows:
        joined = "".join(fields)
        if not joined.isascii():
            fields = [_INVISIBLE.sub("", field).replace("\xa0", " ") for field in fields]
        fields = list(map(str.strip, fields))
        if "#" in joined:
            fields = ["" if field in _SPREADSHEET_ERRORS else field for field in fields]
        if any(fields):
            yield line, fields


def _text_rows(path: str, text: str, separator: str) -> Iterator[Line]:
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


def _workbook_sheets(path: str) -> dict[str, list[Line]]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            check_size_limit(path, sum(member.file_size for member in archive.infolist()))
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


def _sheet_rows(path: str, sheet: Any) -> list[Line]:
    sheet.reset_dimensions()  # some programs record a wrong size
    rows = []
    for line, fields in enumerate(sheet.iter_rows(), start=1):
        check_row_limit(path, line)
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


# Tables whose rows name their own fields: JSON and Parquet.

Rows = list[tuple[int, list[str]]]  # a header and the rows under it, each with its line


@contextmanager
def opened_parquet(path: str) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            check_row_limit(path, file.metadata.num_rows)
            yield file
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a whole Parquet file ({error}). Save it again.") from error


def json_rows(path: str, text: str) -> Rows:
    """JSON lines, or one JSON list of objects."""
    is_list = text.lstrip().startswith("[")
    pieces = [text] if is_list else text.split("\n")
    objects: list[tuple[int, Any]] = []
    for line, piece in enumerate(pieces, start=1):
        try:
            parsed = json.loads(piece) if piece.strip() else []
        except (ValueError, RecursionError) as error:
            line += getattr(error, "lineno", 1) - 1
            fix = 'Write an object on each line: {"path": "a.jpg", "label": "cat"}'
            raise InputError(f"{path}, line {line}: this is not whole JSON. {fix}") from error
        listed = parsed if isinstance(parsed, list) else [parsed]
        objects += enumerate(listed, start=1) if is_list else [(line, each) for each in listed]
    check_row_limit(path, len(objects))
    return _object_rows(path, objects)


def parquet_rows(path: str) -> Rows:
    with opened_parquet(path) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_size_limit(path, sum(group.total_byte_size for group in groups))
        return _object_rows(path, list(enumerate(file.read().to_pylist(), start=1)))


def _object_rows(path: str, objects: Sequence[tuple[int, Any]]) -> Rows:
    for line, each in objects:
        if not isinstance(each, dict):
            raise InputError(f"{path}, line {line}: this is no JSON object. Write one an image.")
    header = list(dict.fromkeys(name for _, each in objects for name in each))
    rows = [(line, [_as_text(each.get(name)) for name in header]) for line, each in objects]
    return [(1, header), *rows]


def _as_text(value: object) -> str:
    if isinstance(value, list):
        return "|".join(map(_as_text, value))
    return "" if value is None or value != value else str(value)  # NaN differs from itself


MAX_BYTES = 200_000_000
MAX_ROWS = 2_000_000


def check_size_limit(path: str, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{path} holds {size / 1e6:,.0f} MB, over the limit of {MAX_BYTES / 1e6:,.0f} MB for a "
            "table. Drop the columns that are not needed, or save features as .npz."
        )


def check_row_limit(path: str, rows: int) -> None:
    if rows > MAX_ROWS + 1:
        raise InputError(
            f"{path} is over the limit of {MAX_ROWS:,} rows for a table. Use a part of it."
        )


# What the columns of a label table mean.

# For each role, headers by falling preference. Two of one rank are ambiguous.
_SPELLINGS = {
    "path": (
        "path", "filepath imagepath imgpath", "filename file imagefile imagefilename fname",
        "image img imagename photo picture", "imageid imgid", "id", "name",
    ),
    "label": (
        "label", "labelname", "classname", "class labels category target diagnosis dx",
        "classid labelid",
    ),
    "split": ("split",),
    "group": (
        "group groupid patient patientid patientno patientnr patientnumber subject subjectid "
        "subjectno participant participantid", "lesionid",
    ),
    "domain": ("domain",),
}  # fmt: skip
REQUIRED = ("path", "label")
UNKNOWN_GROUPS = {"", "NA", "N/A", "NaN", "nan"}  # as R and pandas write a missing value


def matches_of(header: Sequence[str], role: str, named: Mapping[str, str]) -> list[int]:
    """The columns that could have `role`. `named` holds the headers that the user chose."""
    if role in named and named[role] in header:
        return [index for index, field in enumerate(header) if field == named[role]]
    taken = {bare(name) for other, name in named.items() if other != role}
    for rank in [bare(named[role])] if role in named else _SPELLINGS[role]:
        spellings = set(rank.split()) - taken
        if matches := [index for index, field in enumerate(header) if bare(field) in spellings]:
            return matches
    return []


def find_columns(
    place: str, header: Sequence[str], body: Sequence[Line], named: Mapping[str, str]
) -> dict[str, int]:
    # An empty `patient_id` must not hide a filled `lesion_id`.
    filled = [
        name if any(field_at(row, i) not in UNKNOWN_GROUPS for _, row in body) else ""
        for i, name in enumerate(header)
    ]
    columns = {}
    for role in _SPELLINGS:
        matches = matches_of(
            filled if role == "group" and role not in named else header, role, named
        )
        if matches:
            columns[role] = _only(place, header, role, matches)
        elif role in named:
            raise InputError(
                f'{place}: no column "{named[role]}"{did_you_mean(named[role], header)}. '
                f"Correct `{role}` under `columns`."
            )
    return columns


def split_by_content(
    place: str, header: Sequence[str], body: Sequence[Line], columns: Mapping[str, int]
) -> dict[str, int]:
    """A column that mostly says train, val or test is the split, whatever it is called."""
    matches = [
        index
        for index in range(len(header))
        if index not in columns.values()
        and (values := [fields[index] for _, fields in body if field_at(fields, index)])
        and sum(map(bool, map(split_named, values))) > len(values) / 2
    ]
    return {"split": _only(place, header, "split", matches)} if matches else {}


def _only(place: str, header: Sequence[str], role: str, matches: Sequence[int]) -> int:
    if len(matches) > 1:
        options = " and ".join(f'"{header[index]}"' for index in matches)
        raise InputError(
            f"{place}: the columns {options} could each be the {role}. "
            f"Rename one, or choose with `columns: {{{role}: HEADER}}`."
        )
    return matches[0]


def no_header(path: str, seen: Sequence[Line], named: Mapping[str, str]) -> InputError:
    if not seen:
        return InputError(f"{path} is empty. It needs a `path,label` header and a row an image.")

    def likeness(row: Line) -> tuple[int, int]:
        return sum(bool(matches_of(row[1], role, named)) for role in _SPELLINGS), len(row[1])

    line, fields = max(seen, key=likeness)
    missing = [role for role in REQUIRED if not matches_of(fields, role, named)]
    wanted = " or ".join(
        f'"{named[role]}"{did_you_mean(named[role], fields)}' if role in named else f'"{role}"'
        for role in missing
    )
    return InputError(
        f"{path}, line {line}: no column {wanted} among: {', '.join(fields)[:200]}\n"
        "Start the table with a header such as `path,label`, or name its columns with "
        f"`columns: {{{', '.join(f'{role}: HEADER' for role in missing)}}}`."
    )
