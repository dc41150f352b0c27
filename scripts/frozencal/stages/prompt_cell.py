"""Train one prompt."""

from typing import Any

from frozencal.prompting.cell import run_prompt_cell


def run(output: str, **arguments: Any) -> None:
    run_prompt_cell(output=output, **arguments)
