"""The significance file of a study."""

from collections.abc import Sequence

import pyarrow as pa

from frozencal.records.comparisons import Comparison
from frozencal.storage.files import PathLike
from frozencal.storage.records import from_plain
from frozencal.storage.tables import read_table, write_table


def write_comparisons(path: PathLike, comparisons: Sequence[Comparison]) -> None:
    write_table(path, "significance", pa.Table.from_pylist([*map(vars, comparisons)]), {})


def read_comparisons(path: PathLike) -> list[Comparison]:
    return from_plain(list[Comparison], read_table(path, "significance")[0].to_pylist(), path)
