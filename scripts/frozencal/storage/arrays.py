"""Safetensors files, written piece by piece and read by memory map.

The safetensors library holds whole arrays in memory both ways; features and logits can outgrow it.
"""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from frozencal.errors import DamagedFileError
from frozencal.records.arrays import Array, Streamed
from frozencal.storage.files import PathLike, Record, atomic, seal, unseal

_CODES = {
    "float64": "F64", "float32": "F32", "float16": "F16",
    "int64": "I64", "int32": "I32", "int16": "I16", "uint8": "U8", "bool": "BOOL",
}  # fmt: skip
_DTYPES = {code: np.dtype(name) for name, code in _CODES.items()}


def pack_texts(texts: Iterable[str]) -> Array:
    return np.frombuffer(json.dumps(list(texts)).encode(), np.uint8)


def unpack_texts(packed: Array) -> Sequence[str]:
    texts: list[str] = json.loads(packed.tobytes())
    return texts


def write_arrays(
    path: PathLike, kind: str, arrays: Mapping[str, Array | Streamed], metadata: Mapping[str, Any]
) -> None:
    # Widest type first keeps every array aligned without the gaps that the format forbids.
    ordered = sorted(arrays.items(), key=lambda item: -np.dtype(item[1].dtype).itemsize)
    header: Record = {"__metadata__": {"frozencal": seal(kind, metadata)}}
    end = 0
    for name, array in ordered:
        dtype = np.dtype(array.dtype)
        start, end = end, end + math.prod(array.shape) * dtype.itemsize
        shape = [int(size) for size in array.shape]
        header[name] = {"dtype": _CODES[dtype.name], "shape": shape, "data_offsets": [start, end]}
    encoded = json.dumps(header).encode()
    encoded += b" " * (-(len(encoded) + 8) % 64)
    with atomic(path) as partial, partial.open("wb") as file:
        file.write(len(encoded).to_bytes(8, "little") + encoded)
        for name, array in ordered:
            for piece in array.pieces if isinstance(array, Streamed) else [array]:
                file.write(np.ascontiguousarray(piece, array.dtype).reshape(-1).data)
            if file.tell() != 8 + len(encoded) + header[name]["data_offsets"][1]:
                raise ValueError(f"the pieces of {name} do not fill its shape {array.shape}")


def read_arrays(path: PathLike, kind: str) -> tuple[dict[str, Array], Record]:
    """Map the arrays copy-on-write, so that jobs on one machine share them."""
    size = Path(path).stat().st_size
    try:
        with open(path, "rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(min(length, size)))
        sealed = header.pop("__metadata__")["frozencal"]
        body = np.asarray(np.memmap(path, np.uint8, mode="c"))[8 + length :]
        arrays = {
            name: body[slice(*entry["data_offsets"])]
            .view(_DTYPES[entry["dtype"]])
            .reshape(entry["shape"])
            for name, entry in header.items()
        }
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedFileError(path, "it is cut short or is not frozencal's") from error
    return arrays, unseal(path, kind, sealed)
