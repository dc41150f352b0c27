"""Files in general: where they go, atomic writes, their envelope and their hashes."""

import hashlib
import json
import os
import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from frozencal.errors import DamagedFileError, InputError
from frozencal.migrations.formats import FORMAT_VERSION, migrate

RESULTS = "results"
CACHE = f"{RESULTS}/cache"


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


# A job's key describes files as they were at planning, so a job stops if one has changed since.
#
# Otherwise its result would be cached under the old key, and reported once the change was undone.

PLANNED_AT = "FROZENCAL_PLANNED_AT"  # in nanoseconds, handed to jobs through the environment
PLANNED_HASHES = "FROZENCAL_PLANNED_HASHES"  # a folder that `Fingerprints.copy_to` filled then

_planned_at: int | None = None


def start_watching() -> None:
    """For jobs only. Elsewhere the checks below do nothing."""
    global _planned_at
    _planned_at = int(os.environ[PLANNED_AT]) if PLANNED_AT in os.environ else None


def require_unchanged(*paths: str | Path) -> None:
    """Stop if a user's file may hold other bytes than at planning."""
    if _planned_at is None:
        return
    here = Path.cwd()
    for path in (here / each for each in paths):
        if path.is_relative_to(here / CACHE):
            continue
        is_suspect = _was_written(path, _planned_at) or _was_rerouted(path, _planned_at, here)
        if is_suspect and not _has_planned_bytes(path, _planned_at):
            raise changed_since_planning(path)


def require_unchanged_code() -> None:
    """Stop if a module of this package, or one that a user's method imports, was edited."""
    if _planned_at is None:
        return
    standard_library = os.path.dirname(os.__file__)
    for name, module in [*sys.modules.items()]:
        file = getattr(module, "__dict__", {}).get("__file__")  # a lazy module must not wake
        is_ours = name.startswith("frozencal.")
        is_installed = file and ("-packages" in file or file.startswith(standard_library))
        if not file or (is_installed and not is_ours):
            continue
        if not _was_written(file, _planned_at) or _has_planned_bytes(file, _planned_at):
            continue
        if is_ours or os.path.realpath(file) in _planned_hashes(_planned_at):
            raise changed_since_planning(file)


def changed_since_planning(path: str | Path) -> InputError:
    return InputError(
        f"{path} changed after this run was planned. Run the same command again; "
        "finished work is kept."
    )


def _was_written(path: str | Path, since: int) -> bool:
    try:
        return os.stat(path).st_ctime_ns > since
    except OSError:  # whoever reads the file reports it
        return False


def _has_planned_bytes(path: str | Path, since: int) -> bool:
    """A hard link, a backup or `chmod` moves a file's dates and leaves its content."""
    planned = _planned_hashes(since)
    known = planned.get(os.path.abspath(path)) or planned.get(os.path.realpath(path))
    if known is None:
        return False
    stamp = stamp_of(path)
    return known == (_settled_hash(str(path), stamp) if stamp else _content_hash(str(path)))


@cache
def _settled_hash(file: str, stamp: str) -> str:
    return _content_hash(file)


@cache
def _planned_hashes(since: int) -> dict[str, str]:
    """By absolute path, the last content that was seen of each file before `since`."""
    seen = []
    for memory in Path(os.environ.get(PLANNED_HASHES, os.devnull)).glob("*.json"):
        for file, (stamp, content) in json.loads(memory.read_bytes()).items():
            if stamp and (changed := int(stamp.split(":")[2])) <= since:
                seen.append((changed, os.path.abspath(file), content))
    return {file: content for _, file, content in sorted(seen)}


def _was_rerouted(path: Path, since: int, here: Path) -> bool:
    """Whether a link on the way is new, or a folder was moved into place."""
    for step in (path, *path.parents):
        try:
            status = step.lstat()
        except OSError:  # whoever reads the file reports it
            continue
        is_link = stat.S_ISLNK(status.st_mode)
        if is_link and not step.exists():
            continue
        # A new entry sets both of a folder's times, and a move only one.
        was_put = is_link or status.st_ctime_ns != status.st_mtime_ns
        if was_put and status.st_ctime_ns > since and not here.is_relative_to(step):
            return True
        if is_link and _was_rerouted(step.parent / step.readlink(), since, here):
            return True
    return False


# Atomic writes, checksums, and the envelope that gives every stored file a kind and version.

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
        partial.write_bytes(text.encode(errors="backslashreplace"))  # as JSON escapes stray bytes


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


T = TypeVar("T")

_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def to_plain(record: object) -> Any:
    return _adapter(type(record)).dump_python(record, mode="json")


def from_plain(kind: type[T], plain: object, path: PathLike) -> T:
    """Rebuild a record that was read from the file `path`."""
    try:
        record: T = _adapter(kind).validate_python(plain)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise DamagedFileError(path, f"{place}: {first['msg']}") from error
    return record


def link_or_copy(source: PathLike, destination: PathLike) -> None:
    try:
        os.link(source, destination)
    except OSError:  # a file system without hard links
        shutil.copy2(source, destination)


def link_into(folder: PathLike, files: Mapping[str, str]) -> None:
    """Give each file its name under `folder`, with the suffix that it has."""
    for name, source in files.items():
        destination = Path(folder, name + Path(source).suffix)
        destination.parent.mkdir(parents=True, exist_ok=True)
        link_or_copy(source, destination)


def read_text(path: PathLike, encoding: str | None = None, fix: str = "Save it as UTF-8.") -> str:
    """A user's text, in `encoding` or as Unicode, without byte-order marks and with "\\n" ends."""
    try:
        data = Path(path).read_bytes()
        text = data.decode(encoding or json.detect_encoding(data))  # UTF-8, UTF-16 or UTF-32
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the path.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not text in {encoding or 'Unicode'}. {fix}") from error
    if "\0" in text:
        raise InputError(f"{path} is not text: it holds zero bytes. {fix}")
    text = text.replace("\ufeff", "").removesuffix("\x1a")  # DOS's mark for the end of a file
    return text.replace("\r\n", "\n").replace("\r", "\n")


# Hashes of users' files, remembered so that an unchanged file is read only once.

FINGERPRINTS = f"{CACHE}/fingerprints"
LARGE_TREE_BYTES = 2 * 2**30
_CLOCK_TICK_NS = 2 * 10**9  # the coarsest that file systems have
_UNSETTLED = ":?"  # ends the stamp of a file that was written within the last tick


class Fingerprints:
    def __init__(self, folder: PathLike = FINGERPRINTS) -> None:
        self._folder = Path(folder)

    def of_files(self, owner: PathLike, files: Iterable[PathLike]) -> dict[str, str]:
        """Each file's content hash. `owner` is the folder or table that they belong to."""
        memory_file = self._folder / f"{digest(os.path.abspath(owner))[:16]}.json"
        remembered: dict[str, list[str]] = {}
        with suppress(OSError, ValueError):  # only a shortcut, so it may be missing or damaged
            remembered = json.loads(memory_file.read_bytes())

        stamps = {str(file): _stamp(file) for file in files}
        hashes = {
            file: content
            for file, (stamp, content) in remembered.items()
            if stamp == stamps.get(file) and not stamp.endswith(_UNSETTLED)
        }
        unknown = [file for file in stamps if file not in hashes]
        with ThreadPoolExecutor() as pool:
            hashes.update(zip(unknown, pool.map(_content_hash, unknown), strict=True))
        if unknown:
            entries = {file: [stamp, hashes[file]] for file, stamp in stamps.items() if stamp}
            write_text(memory_file, json.dumps(entries))
        return {file: hashes[file] for file in stamps}

    def copy_to(self, folder: Path) -> None:
        """Keep what is known now, which a later planning would replace."""
        folder.mkdir(parents=True, exist_ok=True)
        for memory in self._folder.glob("[0-9a-f]" * 16 + ".json"):
            link_or_copy(memory, folder / memory.name)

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
    stamp = _stamp(file)
    return "" if stamp.endswith(_UNSETTLED) else stamp


def _stamp(file: PathLike) -> str:
    try:
        status = os.stat(file)
    except OSError:
        return ""
    stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"
    return stamp + _UNSETTLED * (abs(time.time_ns() - status.st_ctime_ns) < _CLOCK_TICK_NS)


def _content_hash(file: str) -> str:
    try:
        return file_digest(file)
    except OSError:
        return "unreadable"  # the data check says so, with everything else that is wrong
