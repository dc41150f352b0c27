"""Errors that a user can mend. They are shown as their message, without a traceback."""

import difflib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

SHOWN = 4  # items of a list in a message

# Controls but for tab and newline, marks that reorder text, and a file name's undecodable bytes.
_UNPRINTABLE = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """Text that a terminal only shows, and does not obey: ESC becomes the four letters \\x1b."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


class InputError(ValueError):
    """Bad input. The message names the file, the cause and the fix."""

    def __str__(self) -> str:
        return printable(super().__str__())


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
