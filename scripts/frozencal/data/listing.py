"""What a reader finds in a user's source, before any image is opened.

Planning reads listings on every invocation, so they are plain Python and need no pandas.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from frozencal.data.problems import Problems

Source = Mapping[str, Any]


class Entry(NamedTuple):
    id: str
    image: str
    label: str
    split: str = ""
    group: str = ""
    domain: str = ""
    row: int = -1
    line: int = 0  # in a label table

    @property
    def place(self) -> str:
        """Where the user finds this example."""
        return f"{self.id} (line {self.line})" if self.line else self.id


@dataclass
class Listing:
    entries: list[Entry]
    problems: Problems
    classes: list[str] = field(default_factory=list)  # if empty, the labels found
    names: dict[str, str] = field(default_factory=dict)  # readable, where the id does not give it


def skips_unreadable(source: Source) -> bool:
    return source.get("unreadable") == "skip"
