"""The one reader of tables, for labels, features and predictions alike.

CSV and its kin, JSON, xlsx and Parquet all become a header and lines of text.
"""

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
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from frozencal.data.columns import Named, role_of
from frozencal.data.folders import file_format, is_named_as_image, require_file
from frozencal.errors import InputError, some
from frozencal.files import read_text, require_unchanged

MAX_BYTES = 200_000_000
MAX_ROWS = 2_000_000
EARLY_ROWS = 50  # that are not blank; they settle the separator, the header and the types

Line = tuple[int, list[str]]  # its number, counted as an editor does, and its fields
Sheet = Callable[[], Iterator[Line]]  # reads the lines that are not blank, from the top

_NAME_THE_ENCODING = (
    "Save it as UTF-8, or set `encoding`: cp1252 for Western languages, cp1250 for Central "
    "European, cp1251 for Cyrillic, cp932 for Japanese, gb18030 for Chinese, cp949 for Korean, "
    "mac-roman for an old Mac's, utf-16-le for UTF-16 without a byte-order mark."
)
_SEPARATORS = ";\t|, "  # by preference: commas may be decimal, and spaces part of a label
_END = "\0"  # never in decoded text
_SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"}
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\ufeff]")
_JSON = re.compile(r'(?:(?://|`).*\n)?\s*(\[\s*)?\{\s*"')
_FRACTION = re.compile(r"-?\d*[.,]\d+(e[+-]?\d+)?", re.I)
_UNNAMED_SERIES = ["", "0"]  # the header that pandas gives it


@dataclass(frozen=True)
class Table:
    path: str
    header: list[str]  # the columns' numbers if the file has none
    has_header: bool
    early: list[Line]  # the first of `lines`
    lines: Sheet  # those under the header
    place: str  # of the header, for messages
    separator: str = ""
    embedded: Sequence[str] = ()  # the headers of columns that hold whole files


def read_table(path: str, named: Named, encoding: str | None = None) -> Table:
    """Of a workbook's sheets, or of text under each separator, take what is most like a table."""
    require_file(path)
    require_unchanged(path)
    found = file_format(path)
    if found == "a Parquet file":
        return parquet_table(path)
    _check_size_limit(path, os.path.getsize(path))
    if found in ("a zip archive", "an old or encrypted Office file"):
        tables = {name: _table(path, rows, named) for name, rows in _workbook(path).items()}
        fits = {name: _likeness(table, named) for name, table in tables.items()}
        best = [name for name in fits if fits[name] == max(fits.values())]
        if len(best) > 1 and any(fits[best[0]]):
            raise InputError(
                f"{path} has a table on several sheets ({', '.join(best)}). "
                "Join them on one sheet, or hide those that are not meant."
            )
        return max(tables.values(), key=lambda table: (_likeness(table, named), len(table.early)))
    if found:
        raise InputError(f"{path} is {found}, not a table. Save it as CSV or xlsx.")
    text = read_text(path, encoding, _NAME_THE_ENCODING)
    if _JSON.match(text):
        return _object_table(path, _json_objects(path, text))
    _check_row_limit(path, text.count("\n"))
    readings = (_table(path, partial(_text_lines, path, text, s), named, s) for s in _SEPARATORS)
    return max(readings, key=lambda table: _likeness(table, named))


def field_at(fields: Sequence[str], index: int) -> str:
    """A row may end before the header does."""
    return fields[index] if index < len(fields) else ""


def is_comment(fields: Sequence[str]) -> bool:
    return fields[0] == "#" or fields[0].startswith(("# ", "#\t"))


def as_number(text: str) -> float | None:
    try:
        return float(text.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None


def _check_size_limit(path: str, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{path} is over the limit of {MAX_BYTES / 1e6:,.0f} MB for a table, once unpacked. "
            "Drop the columns that are not needed, or save features as .npz."
        )


def _check_row_limit(path: str, rows: int) -> None:
    if rows > MAX_ROWS + 1:
        raise InputError(
            f"{path} is over the limit of {MAX_ROWS:,} rows for a table. Use a part of it."
        )


# Finding the header.


def _table(path: str, sheet: Sheet, named: Named, separator: str = "") -> Table:
    top = _early(sheet)
    start, has_header = _header_at([fields for _, fields in top], named) if top else (0, False)
    line, header = top[start] if top else (1, [])

    def lines() -> Iterator[Line]:
        below = itertools.islice(sheet(), start + has_header, None)
        is_repeated = has_header and len(header) > 1  # as joined files have it
        return (each for each in below if not (is_repeated and each[1] == header))

    early = [each for each in _early(lines) if not is_comment(each[1])]
    names = header if has_header else [str(n) if text else "" for n, text in enumerate(header)]
    is_wider = (len(row) == len(header) + 1 and row[-1] for _, row in early)
    if early and all(is_wider) and len({row[0] for _, row in early}) == len(early):
        # R leaves its row names without a header. A first column of paths is no such thing.
        is_path = role_of(header[0], named) == "path" and not early[0][1][0].isdigit()
        names = names if is_path else ["", *names]
    return Table(path, names, has_header, early, lines, f"{path}, line {line}", separator)


def _early(sheet: Sheet) -> list[Line]:
    """As many as can be read. Quotes need not pair up under a wrong separator."""
    lines: list[Line] = []
    with suppress(InputError):
        for line in itertools.islice(sheet(), EARLY_ROWS):
            lines.append(line)
    return lines


def _header_at(rows: list[list[str]], named: Named) -> tuple[int, bool]:
    """The position of the table's first row, under any title, and whether that is a header."""
    roles = [_roles(row, named) for row in rows]
    for position, found in enumerate(roles):
        if found >= {"path", "label"}:
            return position, True
    if rows[0] == _UNNAMED_SERIES:
        return 0, True
    filled = [0 if is_comment(row) else sum(map(bool, row)) for row in rows]
    width = statistics.median_high([count for count in filled if count] or [1])
    fitting = [
        n
        for n, count in enumerate(filled)
        if count >= max(width - 1, min(width, 2))
        or (count and _holds_values(rows[n]))
        or (roles[n] and not rows[n][0])
    ]
    fullest = [n for n in fitting if roles[n] and filled[n] > max(filled[:n], default=0)]
    start = next(iter(fullest + fitting), 0)
    top, below = rows[start], rows[min(start + 1, len(rows) - 1)]
    counted = [field for field in top if field]
    return start, bool(
        roles[start]
        or any(_is_value(b) and t and not _is_value(t) for t, b in zip(top, below, strict=False))
        or (len(counted) > 1 and counted == [str(number) for number in range(len(counted))])
    ) and not any(map(is_named_as_image, top))


def _roles(row: list[str], named: Named) -> set[str]:
    """A row of values is no header, though a class may be called `patient` or `photo`."""
    return set() if _holds_values(row) else {role_of(field, named) for field in row} - {""}


def _holds_values(row: list[str]) -> bool:
    return any(map(is_named_as_image, row)) or sum(bool(_FRACTION.fullmatch(f)) for f in row) > 1


def _is_value(field: str) -> bool:
    return as_number(field) is not None or is_named_as_image(field)


def _likeness(table: Table, named: Named) -> tuple[bool, bool, bool]:
    """Whether it has columns, whether they are surely those of labels, and whether any is known."""
    rows = [fields for _, fields in table.early] or [table.header]
    roles = _roles(table.header, named)
    is_sure, is_divided = roles >= {"path", "label"}, statistics.median_high(map(len, rows)) > 1
    if table.separator == " ":
        has_columns = is_divided and (is_sure or any(map(_is_value, rows[-1])))
    else:
        has_columns = is_divided or is_sure
    is_known = bool(roles) or any(map(is_named_as_image, rows[0]))
    return has_columns, has_columns and is_sure, has_columns and is_known


# Text and workbooks.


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


def _text_lines(path: str, text: str, separator: str) -> Iterator[Line]:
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
            yield from _tidy([(line, fields)])
            line = reader.line_num + 1
    except csv.Error:  # a field grew past the module's limit, for the same reason
        pass
    raise InputError(f'{path}, line {line}: a quote (") is never closed. Close or remove it.')


def _workbook(path: str) -> dict[str, Sheet]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            _check_size_limit(path, sum(member.file_size for member in archive.infolist()))
        # Given a file object, openpyxl goes by content and not by extension.
        with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            return {
                sheet.title: partial(_tidy, _sheet_rows(path, sheet)) for sheet in visible or book
            }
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
        _check_row_limit(path, line)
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

Objects = list[tuple[int, Any]]  # each with its line


@contextmanager
def opened_parquet(path: str) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            _check_row_limit(path, file.metadata.num_rows)
            yield file
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a whole Parquet file ({error}). Save it again.") from error


def _json_objects(path: str, text: str) -> Objects:
    """JSON lines, or one JSON list of objects."""
    is_list = text.lstrip().startswith("[")
    if not is_list and (whole := _one_object(text)):
        if all(map(is_named_as_image, whole)):
            return [(n, {"path": name, "label": whole[name]}) for n, name in enumerate(whole, 1)]
        is_row = any(is_named_as_image(str(value)) for value in whole.values())
        if not is_row and any(isinstance(value, dict | list) for value in whole.values()):
            raise InputError(
                f"{path} is nested JSON ({some([*whole])}), such as COCO's, and no table. "
                "Give a table with a row for each image, under the header `path,label`."
            )
    pieces = [text] if is_list else text.split("\n")
    objects: Objects = []
    for line, piece in enumerate(pieces, start=1):
        try:
            parsed = json.loads(piece) if piece.strip() else []
        except (ValueError, RecursionError) as error:
            line += getattr(error, "lineno", 1) - 1
            fix = 'Write an object on each line: {"path": "a.jpg", "label": "cat"}'
            raise InputError(f"{path}, line {line}: this is not whole JSON. {fix}") from error
        listed = parsed if isinstance(parsed, list) else [parsed]
        objects += enumerate(listed, start=1) if is_list else [(line, each) for each in listed]
    _check_row_limit(path, len(objects))
    return objects


def _one_object(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (ValueError, RecursionError):
        return {}


def parquet_table(path: str, rows: int | None = None) -> Table:
    """Of a file that a column holds, it gives the name. A class's number becomes its name."""
    with opened_parquet(path) as file:
        leaves = [file.schema.column(index) for index in range(len(file.schema))]
        binary = [
            leaf.path
            for leaf in leaves
            if leaf.physical_type == "BYTE_ARRAY" and leaf.logical_type.type == "NONE"
        ]
        others = [leaf.path for leaf in leaves if leaf.path not in binary]
        batches = parquet_batches(path, file, others, most_rows=rows or MAX_ROWS)
        objects = list(itertools.islice((row for b in batches for row in b.to_pylist()), rows))
        names = _class_names(file.schema_arrow.metadata or {})
    embedded = [name.removesuffix(".bytes") for name in binary]
    embedded = [name for name in embedded if any(itertools.islice(embedded_files(path, name), 50))]
    for line, row in enumerate(objects, start=1):
        row |= {name: value.get("path") for name, value in row.items() if isinstance(value, dict)}
        row |= {name: row.get(name) or f"{line:07}" for name in embedded}
        row |= {n: names[n].get(row[n], row[n]) for n in names if isinstance(row.get(n), int)}
    return replace(_object_table(path, list(enumerate(objects, start=1))), embedded=embedded)


def parquet_batches(
    path: str, file: Any, columns: Sequence[str], most_rows: int = MAX_ROWS
) -> Iterator[Any]:
    """Within the size limit, by what they unpack to: a stored value may repeat on every row."""
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    chunks = [c for c in chunks if {c.path_in_schema, c.path_in_schema.split(".")[0]} & {*columns}]
    sizes = [chunk.total_uncompressed_size for chunk in chunks]
    if most_rows == MAX_ROWS:
        _check_size_limit(path, max(sum(sizes), sum(chunk.num_values for chunk in chunks)))
    step, size = min(max(MAX_BYTES // max([1, *sizes]), 8), most_rows, 1 << 16), 0
    for batch in file.iter_batches(step, columns=columns):
        _check_size_limit(path, size := size + batch.nbytes)
        yield batch


def embedded_files(path: str, header: str) -> Iterator[bytes]:
    """The content of each row's file, which is empty where there is none."""
    size = -10 * os.path.getsize(path)  # images hardly compress, so more is repetition
    with opened_parquet(path) as file:
        for batch in file.iter_batches(8, columns=[header]):
            _check_size_limit(path, size := size + batch.nbytes)
            for value in batch.column(0).to_pylist() if batch.num_columns else []:
                content = value.get("bytes") if isinstance(value, dict) else value
                yield content if isinstance(content, bytes) else b""


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, dict[int, str]]:
    """By column, as Hugging Face records them."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        return {
            header: {-1: "unlabelled", **dict(enumerate(each["names"]))}
            for header, each in features.items()
            if "names" in each
        }
    return {}


def _object_table(path: str, objects: Objects) -> Table:
    for line, each in objects:
        if not isinstance(each, dict):
            raise InputError(f"{path}, line {line}: this is no JSON object. Write one an image.")
    header = list(dict.fromkeys(name for _, each in objects for name in each))
    rows = [(line, [_as_text(each.get(name)) for name in header]) for line, each in objects]
    lines = partial(_tidy, rows)
    return Table(path, header, True, _early(lines), lines, path)


def _as_text(value: object) -> str:
    if isinstance(value, list):
        return "|".join(map(_as_text, value))
    return "" if value is None or value != value else str(value)  # NaN differs from itself
