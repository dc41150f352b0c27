"""Take one set from a user's precomputed features."""

from typing import Any

from frozencal.data.own.precomputed import write_precomputed


def run(output: str, **arguments: Any) -> None:
    write_precomputed(output=output, **arguments)
