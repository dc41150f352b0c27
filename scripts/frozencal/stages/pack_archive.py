"""Pack all that rebuilding the tables and figures takes."""

from typing import Any

from frozencal.storage.archive import pack_archive


def run(output: str, **arguments: Any) -> None:
    pack_archive(output=output, **arguments)
