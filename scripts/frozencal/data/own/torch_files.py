"""The plain tensors in a file from `torch.save`, read without torch.

Such a file is a zip of raw numbers and a pickle that describes them. The pickle may name only
the few things below, each of which is replaced by an inert stand-in. Any other stops the reading.
"""

import pickle
import struct
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from frozencal.arrays import Array
from frozencal.data.own.stored_arrays import StoredArray, from_bfloat16, held
from frozencal.data.own.table_limits import MAX_BYTES
from frozencal.errors import InputError

_STORAGE_TYPES = {
    "DoubleStorage": "<f8", "FloatStorage": "<f4", "HalfStorage": "<f2", "BFloat16Storage": "<u2",
    "LongStorage": "<i8", "IntStorage": "<i4", "ShortStorage": "<i2", "CharStorage": "i1",
    "ByteStorage": "u1", "BoolStorage": "?",
}  # fmt: skip
_HOW = "Save only tensors: torch.save({'x': features, 'y': labels}, path)."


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
        raise InputError(f"{path} cannot be read as plain tensors: {error}. {_HOW}") from error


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
