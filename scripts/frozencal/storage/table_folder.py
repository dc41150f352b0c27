"""The folder tables/: each table as CSV for people, and as Parquet, with its types, for code."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd
import pyarrow as pa

from frozencal.storage.files import PathLike
from frozencal.storage.spreadsheets import write_csv
from frozencal.storage.tables import read_table, write_table


def write_tables(folder: PathLike, tables: Mapping[str, pd.DataFrame]) -> None:
    for name, frame in tables.items():
        write_csv(Path(folder, f"{name}.csv"), frame)
        typed = pa.Table.from_pandas(frame, preserve_index=False)
        write_table(Path(folder, f"{name}.parquet"), name, typed, {})


def read_tables(folder: PathLike, names: Iterable[str]) -> dict[str, pd.DataFrame]:
    return {
        name: read_table(Path(folder, f"{name}.parquet"), name)[0].to_pandas(use_threads=False)
        for name in names
    }
