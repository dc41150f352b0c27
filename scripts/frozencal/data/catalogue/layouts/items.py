"""What a layout reader is given, and what it yields."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from frozencal.data.catalogue.entries import CatalogueEntry, Layout


class Item(NamedTuple):
    """One labelled image."""

    id: str
    image: str
    class_id: str
    rank: float = math.inf  # classes are ordered by their lowest rank, then by id
    name: str = ""  # for prompts; by default the class id, with spaces for underscores
    split: str = ""
    group: str = ""
    domain: str = ""
    row: int = -1


# CoOp's ways of turning a dataset's own class names into those of its prompts.
_NAMINGS: dict[str, Callable[[str], str]] = {
    "lower_case": str.lower,
    "year_first": lambda name: re.sub(r"(.*) (\d{4})$", r"\2 \1", name),
    "split_capitals": lambda name: re.sub(r"(?<=.)(?=[A-Z])", "_", name),
    "scene": lambda name: " ".join(reversed(name.split("/")[2:])),  # /c/church/outdoor
}


@dataclass(frozen=True)
class Tree:
    """A dataset on disk."""

    entry: CatalogueEntry
    root: Path
    images: Path  # the folder that holds the layout's `images` landmark
    store_dir: Path

    @property
    def layout(self) -> Layout:
        return self.entry.layout

    def class_id(self, written: str) -> str:
        """CoOp's name for a class, so that ids are the same with and without its split file."""
        if self.layout.naming:
            return _NAMINGS[self.layout.naming](written)
        return self.layout.rename.get(written, written)

    def locate(self, relative: str) -> tuple[str, str]:
        """The id and the path of an image in the image folder."""
        return relative, str(self.images / relative)


Reader = Callable[[Tree], Iterator[Item]]


def read_lines(path: Path) -> list[str]:
    lines = map(str.strip, path.read_text(encoding="utf-8-sig").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def shipped_names(file_name: str) -> dict[str, str]:
    """Class id to name, in label order, from a list that lies beside this module."""
    lines = read_lines(Path(__file__).with_name(file_name))
    return dict(line.split(" ", 1) for line in lines)
