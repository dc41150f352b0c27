"""Errors that a user can mend. They are shown as their message, without a traceback."""

import difflib
from collections.abc import Iterable, Sequence
from pathlib import Path

SHOWN = 4  # items of a list in a message


class InputError(ValueError):
    """Bad input. The message names the file, the cause and the fix."""


class DamagedFileError(InputError):
    """A file that the workflow wrote cannot be read back."""

    def __init__(self, path: str | Path, cause: object) -> None:
        super().__init__(f"{path} is damaged ({cause}). Delete it and run again to remake it.")


def some(items: Sequence[str], separator: str = ", ", total: int = 0) -> str:
    """Join the first few items, and count the rest. `total` is for a list that was cut already."""
    rest = (total or len(items)) - SHOWN
    return separator.join([*items[:SHOWN], *([f"and {rest:,} more"] if rest > 0 else [])])


def did_you_mean(word: object, options: Iterable[object]) -> str:
    """Return ' (did you mean "x"?)' for the nearest option, or "" if none is near."""
    by_folded = {str(option).casefold(): option for option in options}
    nearest = difflib.get_close_matches(str(word).casefold(), by_folded, n=1, cutoff=0.5)
    return f' (did you mean "{by_folded[nearest[0]]}"?)' if nearest else ""
