"""Unpack a dataset's files into one folder, and never outside it."""

import gzip
import json
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path, PureWindowsPath

import pyarrow.parquet as pq
from tqdm import tqdm

from frozencal.data.catalogue.sources import UNPACKED_MARK, is_visible
from frozencal.errors import InputError

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")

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
        for file, subfolder in files.items():
            _unpack_with_nested(file, partial / subfolder)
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


def _unpack_with_nested(file: Path, folder: Path) -> None:
    """An archive inside `file` becomes a folder of its name, as ImageNet's classes must."""
    members = tqdm(_unpack(file, folder), desc=f"Unpacking {file.name}", unit=" files")
    nested = [path for path in members if path.name.endswith(ARCHIVE_SUFFIXES) and is_visible(path)]
    for inner in tqdm(nested, unit=" archives", disable=not nested):
        if inner.is_file() and archive_format(inner):
            for _ in _unpack(inner, inner.with_name(inner.name.partition(".")[0])):
                pass
            inner.unlink()


def _unpack(file: Path, folder: Path) -> Iterator[Path]:
    """Yield each member once it is written. A file that is no archive is copied."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        match archive_format(file):
            case "tar":
                with tarfile.open(file) as tar:
                    for member in tar:
                        path = _inside(folder, member.name, file)
                        tar.extract(member, folder, filter="data")  # refuses links that leave
                        yield path
            case "zip":
                with zipfile.ZipFile(file) as archive:
                    for name in archive.namelist():
                        path = _inside(folder, name, file)
                        archive.extract(name, folder)
                        yield path
            case "parquet":
                yield from _unpack_parquet(file, folder)
            case _:
                yield Path(shutil.copyfile(file, folder / file.name))
    except tarfile.FilterError as error:
        raise _unsafe(file, error.tarinfo.name) from error
    except _DAMAGE as error:
        raise InputError(f"{file} is damaged ({error}). Delete it and run again.") from error


def _unpack_parquet(file: Path, folder: Path) -> Iterator[Path]:
    """Write a Hugging Face table of image, domain and label as domain/class/ folders."""
    table = pq.ParquetFile(file)
    features = json.loads(table.schema_arrow.metadata[b"huggingface"])["info"]["features"]
    rows = (row for batch in table.iter_batches(256) for row in batch.to_pylist())
    for number, row in enumerate(rows):
        class_name = features["label"]["names"][row["label"]]
        suffix = Path(row["image"]["path"] or "").suffix or ".jpg"
        path = _inside(folder, f"{row['domain']}/{class_name}/{number:06}{suffix}", file)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(row["image"]["bytes"])
        yield path


def _inside(folder: Path, member: str, archive: Path) -> Path:
    """Where `member` goes, with links that were unpacked before it followed."""
    path = Path(os.path.realpath(folder / member))
    as_written = PureWindowsPath(member)  # splits at both kinds of slash
    if as_written.anchor or ".." in as_written.parts or not path.is_relative_to(folder.resolve()):
        raise _unsafe(archive, member)
    return path


def _unsafe(archive: Path, member: str) -> InputError:
    return InputError(
        f"{archive.name} holds {member!r}, which points outside its folder or is no plain file. "
        "Nothing was unpacked. Delete the archive and get it from another source."
    )
