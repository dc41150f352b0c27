"""The files under a folder, and what each one is, told without decoding it."""

import os
from pathlib import Path
from typing import NamedTuple

from frozencal.errors import InputError, did_you_mean
from frozencal.files import CACHE, RESULTS, PathLike

MAX_PIXELS = 80_000_000
TOO_LARGE = f"over the limit of {MAX_PIXELS // 10**6} megapixels: scale it down"

# Pillow's names. Left to itself it also opens formats that start other programs, such as EPS.
DECODED_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")

_SUFFIXES = {
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp",
    ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif",
}  # fmt: skip
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF87a", b"GIF89a", *_TIFF_SIGNATURES)

_DICOM = "DICOM is not supported: export it as PNG, with the window that you read it in"
_HEIC = "HEIC is not supported: export it as JPEG"
_REFUSED_SUFFIXES = {".dcm": _DICOM, ".dicom": _DICOM, ".heic": _HEIC, ".heif": _HEIC}

_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive",
    b"\xd0\xcf\x11\xe0": "an old or encrypted Office file",
    b"PAR1\x15": "a Parquet file",
    b"\x93NUMPY": "a NumPy array",
    b"\x89HDF": "an HDF5 file",
    b"MATLAB 5": "a MATLAB file",
    b"MATLAB 7": "a MATLAB file",
    b"ARROW1": "an Arrow or Feather file",
    b"SQLite format": "an SQLite database",
    b"%PDF-": "a PDF document",
    b"\x1f\x8b": "a gzip archive",
    b"version https://git-lfs": "a Git LFS pointer, whose content was not fetched",
    **{bytes([0x80, protocol]): "a pickle, which is never loaded" for protocol in (2, 3, 4, 5)},
    **dict.fromkeys(_SIGNATURES, "an image"),
}


class UnreadableImageError(InputError):
    def __init__(self, image: str, cause: str) -> None:
        super().__init__(f"{image} cannot be read ({cause}). Replace or remove it.")
        self.cause = cause


def file_format(path: PathLike) -> str:
    """What the first bytes show the file to be, in words; "" for text and anything unknown."""
    head = _head(path)
    if head[4:9] == b"\0\0\0\0{":  # the top half of the header's length, and its start
        return "a safetensors file"
    return next((name for start, name in _OTHER_FORMATS.items() if head.startswith(start)), "")


def is_named_as_image(name: str) -> bool:
    return _suffix(name) in _SUFFIXES


def is_tiff(path: PathLike) -> bool:
    return _head(path).startswith(_TIFF_SIGNATURES)


def is_image(path: PathLike) -> bool:
    """Refused formats count as images, so that they are reported and not passed over."""
    return _suffix(path) in _SUFFIXES or _head(path).startswith(_SIGNATURES) or bool(refusal(path))


def refusal(path: PathLike) -> str:
    """Why a file of a known but unsupported format is refused; "" for any other."""
    head = _head(path)
    if head[128:132] == b"DICM":
        return _DICOM
    if head[4:11] == b"ftyphei":
        return _HEIC
    return "" if head.startswith(_SIGNATURES) else _REFUSED_SUFFIXES.get(_suffix(path), "")


def obstacle(path: PathLike) -> str:
    """What is sure to keep a listed image from opening, or "". Opens only oddly named files."""
    if not os.path.isfile(path):
        return "a broken link"
    if not os.access(path, os.R_OK):
        return "no permission to read it"
    return "" if _suffix(path) in _SUFFIXES else refusal(path)


def _suffix(path: PathLike) -> str:
    return os.path.splitext(path)[1].lower()


def _head(path: PathLike) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(132)
    except OSError:
        return b""


# Listing the files and images under a folder.

Parts = tuple[str, ...]

_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}


class Walk(NamedTuple):
    files: list[Parts]  # the visible ones, sorted, as the names on the way to each
    folders: list[str]  # the path of each that was entered


def list_images(folder: PathLike) -> list[Path]:
    """Every image at any depth, sorted, without hidden files and the clutter of archives."""
    paths = (Path(folder, *parts) for parts in walk(folder).files)
    return [path for path in paths if is_image(path)]


def walk(folder: PathLike) -> Walk:
    if not os.path.isdir(folder):
        if os.path.exists(folder):
            raise InputError(f"{folder} is a file, not a folder. If it is an archive, unpack it.")
        raise InputError(f'There is no folder "{folder}"{_nearest(folder)}. Check the path.')
    found = Walk([], [])
    _walk(str(folder), (), frozenset(), found)
    found.files.sort()
    return found


def require_file(path: PathLike) -> None:
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder, not a file. Name class folders with `folder:`.")
    if not os.path.isfile(path):
        raise InputError(f'There is no file "{path}"{_nearest(path)}. Check the path.')
    if not os.access(path, os.R_OK):
        raise InputError(f"{path} cannot be read. Check its permissions.")


def _nearest(path: PathLike) -> str:
    siblings = Path(path).parent.glob("*")
    return did_you_mean(Path(path).name, [sibling.name for sibling in siblings])


def _walk(folder: str, parts: Parts, above: frozenset[str], found: Walk) -> None:
    real = os.path.realpath(folder)
    if any(Path(ancestor).is_relative_to(real) for ancestor in above):
        return  # a link that leads back up
    if parts[-1:] == (RESULTS,) and os.path.isdir(Path(folder).parent / CACHE):
        return  # the workflow's own files, where the data lies in the working folder
    found.folders.append(folder)
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise InputError(f"{folder} cannot be listed ({error.strerror}).") from error
    for entry in entries:
        if entry.name.startswith(".") or entry.name.lower() in _CLUTTER:
            continue
        if os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir():
            _walk(entry.path, (*parts, entry.name), above | {real}, found)
        elif entry.is_symlink() or entry.is_file():
            found.files.append((*parts, entry.name))
