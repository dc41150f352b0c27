"""CSV files that a spreadsheet opens without running anything, and that read back unchanged.

Text is always quoted and numbers never are, which is how `007` and `NA` stay text. Text that a
spreadsheet would take for a formula gets a leading apostrophe, which `read_csv` removes.
"""

import io
import re
from pathlib import Path
from typing import Any

import pandas as pd

from frozencal.errors import DamagedFileError
from frozencal.files import PathLike, write_text

_NEEDS_APOSTROPHE = re.compile(r"(?![+-]\d+(\.\d+)?\Z)('|\s*[=+\-@]|[\t\r])")
_FIELD = re.compile(r'("[^"]*(?:""[^"]*)*"|[^,\n]*)[,\n]')
_BYTE_ORDER_MARK = "\ufeff"  # without it, Excel garbles accents


def _escape(text: str) -> str:
    return "'" + text if _NEEDS_APOSTROPHE.match(text) else text


def _quote(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def _header_field(name: str) -> str:
    return name if name.isidentifier() else _quote(_escape(name))


def _fields(column: "pd.Series[Any]") -> list[str]:
    values = column.tolist()
    texts = ["" if gap else str(value) for value, gap in zip(values, column.isna(), strict=True)]
    if any(isinstance(value, str) for value in values):
        return [_quote(_escape(text)) for text in texts]
    return texts


def csv_text(frame: pd.DataFrame, header: bool = True) -> str:
    """The lines of `frame`, so that a long table can be written piece by piece."""
    names = [_header_field(str(name)) for name in frame.columns]
    rows = zip(*(_fields(column) for _, column in frame.items()), strict=True)
    return "".join(",".join(row) + "\n" for row in ([names, *rows] if header else rows))


def write_csv(path: PathLike, frame: pd.DataFrame) -> None:
    """Write `frame` without its index. A missing value is an empty field."""
    text = csv_text(frame)
    write_text(path, text if text.isascii() else _BYTE_ORDER_MARK + text)


def read_csv(path: PathLike) -> pd.DataFrame:
    """Invert `write_csv`. An empty field is "" in a column of text and NaN in any other."""
    try:
        text = Path(path).read_bytes().decode("utf-8-sig")
        names = pd.read_csv(io.StringIO(text), nrows=0).columns
        fields = _FIELD.finditer(text)
        first_two_rows = [field[1] for _, field in zip(range(2 * len(names)), fields, strict=False)]
        first_row = zip(names, first_two_rows[len(names) :], strict=False)
        text_columns = [name for name, field in first_row if field.startswith('"')]
        frame = pd.read_csv(
            io.StringIO(text),
            dtype=dict.fromkeys(text_columns, str),
            keep_default_na=False,
            na_values={name: [""] for name in names if name not in text_columns},
            skip_blank_lines=False,
            low_memory=False,
        )
    except ValueError as error:
        raise DamagedFileError(path, "it is not a whole CSV file") from error
    for name in text_columns:
        frame[name] = frame[name].str.removeprefix("'")
    return frame.rename(columns=lambda name: name.removeprefix("'"))
