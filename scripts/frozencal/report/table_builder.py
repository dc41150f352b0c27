"""Build a table for the page from a function that writes one row."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import pandas as pd

from frozencal.records.shown import ShownTable

MOST_ROWS = 200  # the CSV files hold the rest

Row = TypeVar("Row")


def table(
    name: str,
    title: str,
    caption: str,
    rows: Iterable[Row],
    entries: Callable[[Row], Mapping[str, object]],
) -> ShownTable:
    """`entries` gives a row's text by column heading. Columns left empty are dropped."""
    rows = list(rows)
    if len(rows) > MOST_ROWS:
        caption += f" These are the first {MOST_ROWS} of {len(rows):,} rows."
    written = [entries(row) for row in rows[:MOST_ROWS]]
    columns = {
        heading: [str(row[heading]) for row in written] for heading in next(iter(written), ())
    }
    frame = pd.DataFrame({heading: texts for heading, texts in columns.items() if any(texts)})
    return ShownTable(name, title, caption, frame)
