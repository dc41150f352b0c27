"""What a reader finds in a user's source, before any image is opened.

Planning reads listings, so they are plain Python and need no pandas.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from frozencal.data.problems import Problems

if TYPE_CHECKING:
    from frozencal.data.own.feature_files import FeatureFile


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
    files: dict[str, str] = field(default_factory=dict)  # read besides images, by what they are
    consulted: list[str] = field(default_factory=list)  # other paths that could change the listing
    excluded: int = 0  # files that `exclude` left out
    groups_are_copies: bool = False  # the groups were told from the names of augmented copies
    feature_file: "FeatureFile | None" = None
