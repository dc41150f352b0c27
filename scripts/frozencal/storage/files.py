"""Atomic writes, checksums, and the envelope that gives every stored file a kind and version."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from frozencal.errors import DamagedFileError, InputError
from frozencal.migrations import FORMAT_VERSION, migrate
from frozencal.storage.freshness import require_unchanged_code

PathLike = str | Path
Record = dict[str, Any]


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a temporary file that becomes `path` only if the block succeeds."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        yield partial
        require_unchanged_code()
        partial.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # a full disk names no file by itself
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    with atomic(path) as partial:
        partial.write_bytes(text.encode())


def file_digest(path: PathLike, algorithm: str = "sha256") -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def seal(kind: str, content: Mapping[str, Any], indent: int | None = None) -> str:
    """Serialise `content` with its kind and the format version."""
    envelope = {"kind": kind, "format_version": FORMAT_VERSION, **content}
    return json.dumps(envelope, indent=indent, ensure_ascii=False)


def unseal(path: PathLike, kind: str, text: str | bytes) -> Record:
    """Invert `seal`, refusing another kind of file or a later format, and migrating an earlier."""
    try:
        content: Record = json.loads(text)
        found, version = content.pop("kind"), content.pop("format_version")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedFileError(path, "it is cut short or is not frozencal's") from error
    if found != kind:
        raise InputError(f"{path} holds {found}, where {kind} was expected. Check the path.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade frozencal."
        )
    return migrate(kind, version, content)


def write_json(path: PathLike, kind: str, content: Mapping[str, Any]) -> None:
    write_text(path, seal(kind, content, indent=1) + "\n")


def read_json(path: PathLike, kind: str) -> Record:
    return unseal(path, kind, Path(path).read_bytes())
