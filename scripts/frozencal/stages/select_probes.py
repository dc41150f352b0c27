"""Choose each method's configuration on validation scores."""

from frozencal.probing.selection import select_configurations
from frozencal.storage.cells import read_cell
from frozencal.storage.selections import write_selection


def run(output: str, *, cells: list[str], guard: str) -> None:
    write_selection(output, select_configurations(map(read_cell, cells), guard))
