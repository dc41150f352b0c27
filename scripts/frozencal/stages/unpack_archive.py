"""Take one verified file from an archive."""

from typing import Any

from frozencal.storage.archive import unpack_member


def run(output: str, **arguments: Any) -> None:
    unpack_member(output=output, **arguments)
