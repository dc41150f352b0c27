"""The arrays in a user's file, whose format is told by its content. No code in it is ever run."""

import json
import math
import pickle
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from frozencal.arrays import Array
from frozencal.data.folders import file_format, require_file
from frozencal.data.tables import MAX_BYTES
from frozencal.errors import InputError, some
from frozencal.files import require_unchanged

PIECE_ROWS = 2048


@dataclass(frozen=True)
class StoredArray:
    """An array whose shape is known before its values are read."""

    name: str  # "" for the only array of a file that names none
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[], Array]
    stream: Callable[[int], Iterator[Array]] | None = None  # so many rows at a time
    columns: tuple[str, ...] = ()  # their headers, if it comes from a table that has any

    def pieces(self, rows: int = 0) -> Iterator[Array]:
        rows = max(rows, PIECE_ROWS)
        if self.stream:
            return self.stream(rows)
        values = self.read()
        return (values[start : start + rows] for start in range(0, len(values), rows))


def held(name: str, values: Array) -> StoredArray:
    """An array that is in memory or mapped."""
    return StoredArray(name, values.shape, values.dtype, lambda: values)


def from_bfloat16(bits: Array) -> Array:
    """NumPy has no such type. Its 16 bits are the top half of a float32."""
    return (bits.astype(np.uint32) << 16).view(np.float32)


_HOW = "Write it with np.savez(path, x=features, y=labels)."
_DAMAGE = (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError, KeyError, TypeError)
_SAFETENSORS_TYPES = {
    "F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "BOOL": "?",
    "I64": "<i8", "I32": "<i4", "I16": "<i2", "I8": "i1",
    "U64": "<u8", "U32": "<u4", "U16": "<u2", "U8": "u1",
}  # fmt: skip


def list_arrays(path: str) -> list[StoredArray] | None:
    """None for a table."""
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
    return None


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
    """Report any failure to read the file as damage."""
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path} is not a whole {kind} file ({error}). {_HOW}") from error


# The plain tensors in a file from `torch.save`, read without torch.
#
# Such a file is a zip of raw numbers and a pickle that describes them. The pickle may name only the
# few things below, each of which is replaced by an inert stand-in. Any other stops the reading.

_STORAGE_TYPES = {
    "DoubleStorage": "<f8", "FloatStorage": "<f4", "HalfStorage": "<f2", "BFloat16Storage": "<u2",
    "LongStorage": "<i8", "IntStorage": "<i4", "ShortStorage": "<i2", "CharStorage": "i1",
    "ByteStorage": "u1", "BoolStorage": "?",
}  # fmt: skip
_HOW_WITH_TORCH = "Save only tensors: torch.save({'x': features, 'y': labels}, path)."


class _Tensor(NamedTuple):
    storage: tuple[str, str]  # its type, and the name of its member in the zip
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Dictionary(dict[Any, Any]):
    """Stands in for an OrderedDict, which may carry attributes."""


class _TensorsOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda *described: _Tensor(*described[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "collections", "OrderedDict":
                return lambda: _Dictionary()
            case "torch", _ if name in _STORAGE_TYPES:
                return name
        raise pickle.UnpicklingError(f"it holds a {module}.{name}, which is never unpickled")

    def persistent_load(self, described: Any) -> tuple[str, str]:
        return described[1], described[2]


def torch_arrays(path: str) -> list[StoredArray]:
    """One tensor, a pair of features and labels, or a dictionary of tensors and plain lists."""
    try:
        with zipfile.ZipFile(path) as archive:
            [pickled] = [m for m in archive.infolist() if m.filename.endswith("/data.pkl")]
            if pickled.file_size > MAX_BYTES:
                raise ValueError(f"its lists are over the limit of {MAX_BYTES / 1e6:,.0f} MB")
            with archive.open(pickled) as file:
                content = _TensorsOnly(file).load()
            folder = pickled.filename.removesuffix(".pkl")
            return [
                held(name, _mapped(path, archive, folder, value))
                if isinstance(value, _Tensor)
                else held(name, np.asarray(value))
                for name, value in _named(content, "")
            ]
    except Exception as error:  # a damaged pickle raises many types
        raise InputError(
            f"{path} cannot be read as plain tensors: {error}. {_HOW_WITH_TORCH}"
        ) from error


def _named(content: Any, name: str) -> Iterator[tuple[str, Any]]:
    """`{"train": {"x": ...}}` gives `train_x`."""
    is_sequence = type(content) in (list, tuple)
    if is_sequence and any(isinstance(each, _Tensor) for each in content):
        if len(content) != 2 or len(getattr(content[-1], "shape", ())) > 1:
            raise ValueError("it holds a list of tensors; join them with torch.cat")
        content = dict(zip("xy", content, strict=True))
    if isinstance(content, dict):
        for key, value in content.items():
            yield from _named(value, f"{name}_{key}".lstrip("_"))
    elif isinstance(content, _Tensor) or is_sequence:
        yield name, content


def _mapped(path: str, archive: zipfile.ZipFile, folder: str, tensor: _Tensor) -> Array:
    kind, key = tensor.storage
    member, dtype = archive.getinfo(f"{folder}/{key}"), np.dtype(_STORAGE_TYPES[kind])
    if member.compress_type != zipfile.ZIP_STORED:
        raise ValueError("it was compressed after it was saved")
    data = np.memmap(path, np.uint8, "r")[member.header_offset :]
    start = 30 + sum(struct.unpack("<HH", data[26:30].tobytes()))  # past the zip's local header
    strides = [stride * dtype.itemsize for stride in tensor.strides]
    storage = data[start : start + member.file_size]
    # NumPy refuses a shape and strides that would reach outside the storage.
    values: Array = np.ndarray(
        tensor.shape, dtype, storage, tensor.offset * dtype.itemsize, strides
    )
    return from_bfloat16(values) if kind == "BFloat16Storage" else values
