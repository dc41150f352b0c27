"""Parquet tables with metadata."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from frozencal.errors import DamagedFileError
from frozencal.storage.files import PathLike, Record, atomic, seal, unseal


def write_table(path: PathLike, kind: str, table: pa.Table, metadata: Mapping[str, Any]) -> None:
    table = table.replace_schema_metadata({"frozencal": seal(kind, metadata)})
    with atomic(path) as partial:
        pq.write_table(table, partial, write_page_checksum=True)


def read_table(path: PathLike, kind: str) -> tuple[pa.Table, Record]:
    with open(path, "rb") as file:
        try:
            table = pq.ParquetFile(file, page_checksum_verification=True).read(use_threads=False)
        except (pa.ArrowException, OSError) as error:
            raise DamagedFileError(path, "it is not a whole Parquet file") from error
    return table, unseal(path, kind, (table.schema.metadata or {}).get(b"frozencal", b""))
