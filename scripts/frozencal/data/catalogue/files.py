"""The files that a catalogued dataset is downloaded as."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

# Marks a folder that we unpacked, so that it is never mistaken for the user's own copy.
UNPACKED_MARK = ".frozencal-unpacked"


@dataclass(frozen=True)
class RemoteFile:
    name: str
    urls: Sequence[str] = ()  # tried in turn
    checksum: str | None = None  # such as md5:0123...
    bytes: int | None = None
    optional: bool = False
    into: str = ""  # the subfolder to unpack it into

    @property
    def described(self) -> str:
        return f"{self.name} ({self.checksum or 'no published checksum'})"


Offer = Sequence[RemoteFile]  # files that together give the whole dataset


def lacking(offer: Offer, folder: Path) -> list[RemoteFile]:
    """The files that are required and not in `folder`."""
    return [file for file in offer if not file.optional and not (folder / file.name).is_file()]


def is_visible(path: Path) -> bool:
    return not path.name.startswith((".", "__MACOSX"))
