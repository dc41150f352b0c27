"""Train one objective's whole grid for one seed."""

from typing import Any

from frozencal.probing.cell import run_cell


def run(output: str, **arguments: Any) -> None:
    run_cell(output=output, **arguments)
