"""Choose each method's configuration on validation scores."""

from frozencal.probing.selection import read_cell, select_configurations, write_selection


def run(output: str, *, cells: list[str], guard: str) -> None:
    write_selection(output, select_configurations(map(read_cell, cells), guard))
