"""The arrays in a user's file, whose format is told by its content. No code in it is ever run."""

import json
import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
from numpy.lib import format as npy

from frozencal.arrays import Array
from frozencal.data.feature_source import FeatureSource
from frozencal.data.folders import require_file
from frozencal.data.formats import file_format
from frozencal.data.own.array_tables import table_arrays
from frozencal.data.own.stored_arrays import StoredArray, from_bfloat16, held
from frozencal.data.own.torch_files import torch_arrays
from frozencal.data.problems import Problems
from frozencal.errors import InputError, some
from frozencal.files import require_unchanged

_HOW = "Write it with np.savez(path, x=features, y=labels)."
_SAFETENSORS_TYPES = {
    "F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "BOOL": "?",
    "I64": "<i8", "I32": "<i4", "I16": "<i2", "I8": "i1",
    "U64": "<u8", "U32": "<u4", "U16": "<u2", "U8": "u1",
}  # fmt: skip


def list_arrays(path: str, source: FeatureSource, problems: Problems) -> list[StoredArray]:
    require_file(path)
    require_unchanged(path)
    found = file_format(path)
    if found == "a NumPy array":
        return [_npy_array(path)]
    if found == "a safetensors file":
        return _safetensors_arrays(path)
    if found == "a zip archive":
        with _whole(path, ".npz, .pt or .xlsx"), zipfile.ZipFile(path) as archive:
            names = sorted(archive.namelist())
        if any(name.endswith("/data.pkl") for name in names):
            return torch_arrays(path)
        if not any(name.startswith("xl/") for name in names):
            return _npz_arrays(path, names)
    elif found not in ("", "a Parquet file"):
        raise InputError(f"{path} is {found}. {_HOW}")
    return table_arrays(path, source, problems)


def _npy_array(path: str) -> StoredArray:
    with _whole(path, ".npy"), open(path, "rb") as file:
        _require_plain(path, "the array", _read_header(file)[2])
        return held("", np.load(path, mmap_mode="r", allow_pickle=False))


def _npz_arrays(path: str, members: list[str]) -> list[StoredArray]:
    arrays = [_npz_array(path, name) for name in members if name.endswith(".npy")]
    if not arrays:
        raise InputError(f"{path} is a zip archive of {some(members)}, with no arrays. Unpack it.")
    return arrays


def _npz_array(path: str, member: str) -> StoredArray:
    """Reads only the header."""
    name = member.removesuffix(".npy")

    @contextmanager
    def opened() -> Iterator[IO[bytes]]:
        with _whole(path, ".npz"), zipfile.ZipFile(path) as archive, archive.open(member) as file:
            yield file

    def read() -> Array:
        _require_plain(path, name, dtype)
        with opened() as file:
            return npy.read_array(file, allow_pickle=False)

    def stream(step: int) -> Iterator[Array]:
        with opened() as file:
            _read_header(file)
            for start in range(0, shape[0], step):
                piece = (min(step, shape[0] - start), *shape[1:])
                data = file.read(math.prod(piece) * dtype.itemsize)
                yield np.frombuffer(data, dtype).reshape(piece)

    with opened() as file:
        shape, by_column, dtype = _read_header(file)
    return StoredArray(name, shape, dtype, read, None if by_column else stream)


def _safetensors_arrays(path: str) -> list[StoredArray]:
    """Mapped by hand, since the library's NumPy reader loads whole arrays and lacks bfloat16."""
    arrays = []
    with _whole(path, ".safetensors"):
        data = np.asarray(np.memmap(path, np.uint8, "r"))
        start = 8 + int.from_bytes(data[:8].tobytes(), "little")
        header = json.loads(data[8:start].tobytes())
        for name in sorted(header.keys() - {"__metadata__"}):
            entry = header[name]
            raw = data[start:][slice(*entry["data_offsets"])]
            values = raw.view(_SAFETENSORS_TYPES[entry["dtype"]]).reshape(entry["shape"])
            arrays.append(held(name, from_bfloat16(values) if entry["dtype"] == "BF16" else values))
    return arrays


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    is_first_version = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)


def _require_plain(path: str, name: str, dtype: np.dtype) -> None:
    if dtype.hasobject:
        raise InputError(
            f"{path}: {name} holds Python objects, and reading those can run code. "
            "Save it as numbers or text, such as np.asarray(values, dtype=str)."
        )


@contextmanager
def _whole(path: str, kind: str) -> Iterator[None]:
    damage = (
        zipfile.BadZipFile,
        zlib.error,
        ValueError,
        EOFError,
        RuntimeError,
        KeyError,
        TypeError,
    )
    try:
        yield
    except InputError:
        raise
    except damage as error:
        raise InputError(f"{path} is not a whole {kind} file ({error}). {_HOW}") from error
