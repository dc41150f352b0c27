"""Tables whose rows name their own fields: JSON and Parquet."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from frozencal.data.own.table_limits import check_rows, check_size
from frozencal.errors import InputError

Rows = list[tuple[int, list[str]]]  # a header and the rows under it, each with its line


@contextmanager
def opened_parquet(path: str) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            check_rows(path, file.metadata.num_rows)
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
    check_rows(path, len(objects))
    return _object_rows(path, objects)


def parquet_rows(path: str) -> Rows:
    with opened_parquet(path) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_size(path, sum(group.total_byte_size for group in groups))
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
