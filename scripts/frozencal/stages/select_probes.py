"""Choose each objective's configuration on validation scores."""

from typing import Any

from frozencal.probing.selection import select


def run(output: str, **arguments: Any) -> None:
    select(output=output, **arguments)
