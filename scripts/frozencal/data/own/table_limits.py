"""The size limits of a table, in any format."""

from frozencal.errors import InputError

MAX_BYTES = 200_000_000
MAX_ROWS = 2_000_000


def check_size(path: str, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{path} holds {size / 1e6:,.0f} MB, over the limit of {MAX_BYTES / 1e6:,.0f} MB for a "
            "table. Drop the columns that are not needed, or save features as .npz."
        )


def check_rows(path: str, rows: int) -> None:
    if rows > MAX_ROWS + 1:
        raise InputError(
            f"{path} is over the limit of {MAX_ROWS:,} rows for a table. Use a part of it."
        )
