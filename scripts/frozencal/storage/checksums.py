"""Checking a file against its checksum. A large cached file is read once, not by every job."""

import zlib
from contextlib import suppress
from pathlib import Path

from frozencal.errors import DamagedFileError
from frozencal.storage.files import PathLike, write_text
from frozencal.storage.fingerprints import FINGERPRINTS, stamp_of
from frozencal.storage.keys import digest
from frozencal.storage.places import CACHE

LARGE_BYTES = 64 * 2**20
_CHUNK = 2**20


def require_checksum(path: PathLike, start: int, checksum: int, expected: str) -> None:
    """Continue `checksum` over the bytes from `start` on, and stop unless it is as expected."""
    is_cached = Path(path).absolute().is_relative_to(Path(CACHE).absolute())
    stamp = stamp_of(path) if is_cached and Path(path).stat().st_size > LARGE_BYTES else ""
    note = Path(FINGERPRINTS, f"{digest(str(path))[:16]}.sound")
    with suppress(OSError):
        if stamp and note.read_bytes() == stamp.encode():
            return
    with open(path, "rb") as file:
        file.seek(start)
        while chunk := file.read(_CHUNK):
            checksum = zlib.crc32(chunk, checksum)
    if f"{checksum:08x}" != expected:
        raise DamagedFileError(path, "its content does not match its checksum")
    if stamp:
        write_text(note, stamp)
