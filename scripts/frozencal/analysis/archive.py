"""The archive from which every table and figure of an experiment can be rebuilt."""

import hashlib
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from frozencal.analysis.studies import Experiment
from frozencal.errors import InputError
from frozencal.files import PathLike, atomic, file_digest, from_plain, unseal

EXPERIMENT_MEMBER = "experiment.json"
CHECKSUMS_MEMBER = "SHA256SUMS"


def member_of(study_index: int, kind: str, path: PathLike) -> str:
    return f"studies/{study_index:03d}/{kind}{Path(path).suffix}"


def write_archive(output: PathLike, members: Mapping[str, Path]) -> None:
    checksums = "".join(f"{file_digest(path)}  {member}\n" for member, path in members.items())
    with atomic(output) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo(CHECKSUMS_MEMBER), checksums)
        for member, path in members.items():
            with open(path, "rb") as source, archive.open(member, "w", force_zip64=True) as target:
                shutil.copyfileobj(source, target)


def read_index(archive: PathLike) -> tuple[Experiment, dict[str, str]]:
    """The experiment's description, and each member's checksum."""
    with _opened(archive) as root:
        lines = (root / CHECKSUMS_MEMBER).read_text("utf-8").splitlines()
        checksums = {line[66:]: line[:64] for line in lines}
        for member in checksums:
            if not (root / member).exists():
                raise zipfile.BadZipFile(f"{member} is missing")
        description = (root / EXPERIMENT_MEMBER).read_bytes()
        if hashlib.sha256(description).hexdigest() != checksums[EXPERIMENT_MEMBER]:
            raise zipfile.BadZipFile(f"{EXPERIMENT_MEMBER} fails its checksum")
    return from_plain(Experiment, unseal(archive, "experiment", description), archive), checksums


def unpack_member(archive: PathLike, output: PathLike, *, member: str, checksum: str) -> None:
    with _opened(archive) as root, atomic(output) as partial:
        with (root / member).open("rb") as source, partial.open("wb") as target:
            shutil.copyfileobj(source, target)
        if file_digest(partial) != checksum:
            raise zipfile.BadZipFile(f"{member} fails its checksum")


@contextmanager
def _opened(archive: PathLike) -> Iterator[zipfile.Path]:
    try:
        with zipfile.ZipFile(archive) as opened:
            yield _root(opened)
    except (zipfile.BadZipFile, zlib.error, KeyError, IsADirectoryError) as error:
        raise InputError(
            f"{archive} is not a whole frozencal archive ({error}). "
            "Get it again, or remake it with `snakemake artifact`."
        ) from error


def _root(opened: zipfile.ZipFile) -> zipfile.Path:
    """The folder of the checksums. People zip an archive again, whole or after unpacking it."""
    names = [name for name in opened.namelist() if not PurePosixPath(name).name.startswith(".")]
    indexes = [name for name in names if PurePosixPath(name).name == CHECKSUMS_MEMBER]
    inner = [name for name in names if name.endswith(".zip")]
    if len(indexes) == 1:
        return zipfile.Path(opened, indexes[0].removesuffix(CHECKSUMS_MEMBER))
    if not indexes and len(inner) == 1:
        return _root(zipfile.ZipFile(opened.open(inner[0])))
    raise zipfile.BadZipFile(f"it holds {len(indexes)} files named {CHECKSUMS_MEMBER}, not one")
