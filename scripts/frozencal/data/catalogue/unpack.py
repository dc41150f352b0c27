"""Unpack a dataset's files into one folder, and never outside it."""

import gzip
import itertools
import json
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PureWindowsPath

from tqdm import tqdm

from frozencal.data.catalogue.entries import UNPACKED_MARK, is_visible
from frozencal.errors import InputError

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")

_DEEPEST = 3  # archives within archives
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError)


def unpack_all(files: Mapping[Path, str], output: Path) -> None:
    """Unpack each file into its subfolder of `output`, which appears whole or not at all."""
    if output.exists() and any(output.iterdir()) and not (output / UNPACKED_MARK).exists():
        raise InputError(f"{output} holds files that frozencal did not unpack. Move them away.")
    partial = output.with_name(f".{output.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)  # left by a killed run
    partial.mkdir(parents=True)
    try:
        (partial / UNPACKED_MARK).touch()
        numbers = itertools.count()  # of the images in Parquet tables, which have no names
        for file, subfolder in files.items():
            members = _unpack(file, partial / subfolder, numbers)
            _unpack_nested(tqdm(members, desc=f"Unpacking {file.name}", unit=" files"), numbers)
        shutil.rmtree(output, ignore_errors=True)
        partial.rename(output)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def archive_format(path: Path) -> str | None:
    """Judge by content, since ImageNet-V2's .tar.gz may be a plain tar."""
    with open(path, "rb") as file:
        if file.read(4) == b"PAR1":
            return "parquet"
    try:
        if tarfile.is_tarfile(path):  # first, as a tar that ends in a zip passes for one
            return "tar"
    except _DAMAGE:
        return None
    return "zip" if zipfile.is_zipfile(path) else None


def _unpack_nested(members: Iterable[Path], numbers: Iterator[int], depth: int = 1) -> None:
    """An archive among `members` becomes a folder of its name, as ImageNet's classes must."""
    nested = [path for path in members if path.name.endswith(ARCHIVE_SUFFIXES) and is_visible(path)]
    for inner in tqdm(nested, unit=" archives", disable=not nested or depth > 1):
        if depth <= _DEEPEST and inner.is_file() and archive_format(inner):
            folder = inner.with_name(inner.name.partition(".")[0])
            _unpack_nested(_unpack(inner, folder, numbers), numbers, depth + 1)
            inner.unlink()


def _unpack(file: Path, folder: Path, numbers: Iterator[int]) -> Iterator[Path]:
    """Yield each member once it is written. A file that is no archive is copied."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        match archive_format(file):
            case "tar":
                with tarfile.open(file) as tar:
                    for member in tar:
                        path = _inside(folder, member.name)
                        _inside(folder, member.linkname)
                        tar.extract(member, folder, filter="data")
                        yield path
            case "zip":
                with zipfile.ZipFile(file) as archive:
                    for name in archive.namelist():
                        path = _inside(folder, name)
                        archive.extract(name, folder)
                        yield path
            case "parquet":
                yield from _unpack_parquet(file, folder, numbers)
            case _:
                yield Path(shutil.copyfile(file, folder / file.name))
    except tarfile.FilterError as error:
        raise InputError(
            f"{file.name} has a member that points outside its folder or is no plain file "
            f"({error}). Nothing was unpacked. Delete the archive and get it from another source."
        ) from error
    except _DAMAGE as error:
        raise InputError(f"{file} is damaged ({error}). Delete it and run again.") from error


def _unpack_parquet(file: Path, folder: Path, numbers: Iterator[int]) -> Iterator[Path]:
    """Write a Hugging Face table of images as class/ or domain/class/ folders."""
    import pyarrow.parquet as pq

    table = pq.ParquetFile(file)
    features = json.loads(table.schema_arrow.metadata[b"huggingface"])["info"]["features"]
    names = {column: each["names"] for column, each in features.items() if "names" in each}
    for row in (row for batch in table.iter_batches(256) for row in batch.to_pylist()):
        row |= {column: names[column][row[column]] for column in names}
        image, label = row.get("image") or row["img"], row.get("label") or row["fine_label"]
        name = f"{next(numbers):06}{Path(image['path'] or '').suffix or '.jpg'}"
        path = _inside(folder, "/".join(filter(None, [row.get("domain"), label, name])))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(image["bytes"])
        yield path


def _inside(folder: Path, member: str) -> Path:
    """Left to themselves, zipfile and tarfile would quietly rename a member that points outside."""
    as_written = PureWindowsPath(member)  # splits at both kinds of slash
    if as_written.anchor or ".." in as_written.parts:
        raise tarfile.FilterError(repr(member))
    return folder / member
