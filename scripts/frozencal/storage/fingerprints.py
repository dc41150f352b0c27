"""Hashes of users' files, remembered so that an unchanged file is read only once."""

import json
import os
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from frozencal.storage.files import PathLike, file_digest, write_text
from frozencal.storage.keys import digest
from frozencal.storage.places import CACHE

FINGERPRINTS = f"{CACHE}/fingerprints"
LARGE_TREE_BYTES = 2 * 2**30
_CLOCK_TICK_NS = 2 * 10**9  # the coarsest that file systems have


class Fingerprints:
    def __init__(self, folder: PathLike = FINGERPRINTS) -> None:
        self._folder = Path(folder)

    def of_files(self, owner: PathLike, files: Iterable[PathLike]) -> dict[str, str]:
        """Each file's content hash. `owner` is the folder or table that they belong to."""
        memory_file = self._folder / f"{digest(os.path.abspath(owner))[:16]}.json"
        remembered: dict[str, list[str]] = {}
        with suppress(OSError, ValueError):  # only a shortcut, so it may be missing or damaged
            remembered = json.loads(memory_file.read_bytes())

        stamps = {str(file): stamp_of(file) for file in files}
        hashes = {f: known[1] for f, known in remembered.items() if known[0] == stamps.get(f)}
        unknown = [file for file in stamps if file not in hashes]
        with ThreadPoolExecutor() as pool:
            hashes.update(zip(unknown, pool.map(_content_hash, unknown), strict=True))
        if unknown:
            entries = {file: [stamp, hashes[file]] for file, stamp in stamps.items() if stamp}
            write_text(memory_file, json.dumps(entries))
        return {file: hashes[file] for file in stamps}

    def of_tree(self, root: PathLike, quick_if_large: bool = False) -> str:
        """One hash for a file, or for a folder's names and contents (or just sizes, if quick)."""
        if Path(root).is_file():
            return self.of_files(root, [root])[str(root)]
        files = [
            os.path.join(folder, name)
            for folder, _, names in os.walk(root, followlinks=True)
            for name in names
            if not name.startswith(".")
        ]
        sizes = {file: os.path.getsize(file) for file in files if os.path.exists(file)}
        quick = quick_if_large and sum(sizes.values()) > LARGE_TREE_BYTES
        contents = sizes if quick else self.of_files(root, sizes)
        return digest({file.removeprefix(str(root)): value for file, value in contents.items()})


def stamp_of(file: PathLike) -> str:
    """What changes whenever the file does; "" if it could still change unnoticed."""
    try:
        status = os.stat(file)
    except OSError:
        return ""
    if abs(time.time_ns() - status.st_ctime_ns) < _CLOCK_TICK_NS:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def _content_hash(file: str) -> str:
    try:
        return file_digest(file)
    except OSError:
        return "unreadable"  # the data check says so, with everything else that is wrong
