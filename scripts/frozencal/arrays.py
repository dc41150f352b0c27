"""Arrays and tables on disk, as safetensors and Parquet with checksums."""

import json
import math
import os
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import DTypeLike, NDArray

from frozencal.errors import DamagedFileError
from frozencal.files import (
    CACHE,
    FINGERPRINTS,
    PathLike,
    Record,
    atomic,
    digest,
    seal,
    stamp_of,
    unseal,
    write_text,
)

Array = NDArray[Any]


@dataclass(frozen=True)
class Streamed:
    """An array that is made while it is written: `pieces` give its values in C order."""

    shape: tuple[int, ...]
    dtype: DTypeLike
    pieces: Iterable[Array]


LARGE_BYTES = 64 * 2**20
_CHUNK = 2**20


def require_checksum(path: PathLike, start: int, checksum: int, expected: str) -> None:
    """Continue `checksum` over the bytes from `start` on, and stop unless it is as expected."""
    is_cached = Path(path).absolute().is_relative_to(Path(CACHE).absolute())
    stamp = stamp_of(path) if is_cached and Path(path).stat().st_size > LARGE_BYTES else ""
    note = Path(FINGERPRINTS, f"{digest(str(path))[:16]}.sound")
    with suppress(OSError):
        if stamp and note.read_bytes() == stamp.encode():
            return
    with open(path, "rb") as file:
        file.seek(start)
        while chunk := file.read(_CHUNK):
            checksum = zlib.crc32(chunk, checksum)
    if f"{checksum:08x}" != expected:
        raise DamagedFileError(path, "its content does not match its checksum")
    if stamp:
        write_text(note, stamp)


# Safetensors files, written piece by piece and read by memory map.
#
# The safetensors library holds whole arrays in memory both ways; features and logits can outgrow
# it. Beside our metadata the header holds a checksum of it and of the arrays, which is optional.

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
    sealed = seal(kind, metadata)
    header: Record = {}
    end = 0
    for name, array in ordered:
        dtype = np.dtype(array.dtype)
        start, end = end, end + math.prod(array.shape) * dtype.itemsize
        shape = [int(size) for size in array.shape]
        header[name] = {"dtype": _CODES[dtype.name], "shape": shape, "data_offsets": [start, end]}
    checksum = zlib.crc32(sealed.encode())
    with atomic(path) as partial, partial.open("wb") as file:
        body_start = file.write(_encoded(header, sealed, 0))
        for name, array in ordered:
            for piece in array.pieces if isinstance(array, Streamed) else [array]:
                content = np.ascontiguousarray(piece, array.dtype).reshape(-1).data
                checksum = zlib.crc32(content, checksum)
                file.write(content)
            if file.tell() != body_start + header[name]["data_offsets"][1]:
                raise ValueError(f"the pieces of {name} do not fill its shape {array.shape}")
        file.seek(0)
        file.write(_encoded(header, sealed, checksum))


def _encoded(header: Record, sealed: str, checksum: int) -> bytes:
    """The start of the file. Its length does not depend on the checksum."""
    metadata = {"frozencal": sealed, "crc32": f"{checksum:08x}"}
    encoded = json.dumps({"__metadata__": metadata, **header}).encode()
    encoded += b" " * (-(len(encoded) + 8) % 64)
    return len(encoded).to_bytes(8, "little") + encoded


def read_arrays(
    path: PathLike, kind: str, *, verify: bool = True
) -> tuple[dict[str, Array], Record]:
    """Map the arrays read-only: jobs on one machine share them, and they may outgrow memory."""
    size = Path(path).stat().st_size
    try:
        with open(path, "rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(min(length, size)))
        metadata = header.pop("__metadata__")
        sealed = metadata["frozencal"]
        # Unlike Python's own maps, Arrow's keep no file open.
        with pa.memory_map(os.fsencode(path)) as mapped:
            body = np.frombuffer(mapped.read_buffer(), np.uint8)[8 + length :]
        arrays = {
            name: body[slice(*entry["data_offsets"])]
            .view(_DTYPES[entry["dtype"]])
            .reshape(entry["shape"])
            for name, entry in header.items()
        }
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedFileError(path, "it is cut short or is not frozencal's") from error
    content = unseal(path, kind, sealed)
    if verify and "crc32" in metadata:
        require_checksum(path, 8 + length, zlib.crc32(sealed.encode()), metadata["crc32"])
    return arrays, content


def write_table(path: PathLike, kind: str, table: pa.Table, metadata: Mapping[str, Any]) -> None:
    table = table.replace_schema_metadata({"frozencal": seal(kind, metadata)})
    with atomic(path) as partial:
        pq.write_table(table, partial, write_page_checksum=True)


def read_table(path: PathLike, kind: str) -> tuple[pa.Table, Record]:
    with open(path, "rb") as file:
        try:
            table = pq.ParquetFile(file, page_checksum_verification=True).read(use_threads=False)
        except (pa.ArrowException, OSError) as error:
            raise DamagedFileError(path, "it is not a whole Parquet file") from error
    return table, unseal(path, kind, (table.schema.metadata or {}).get(b"frozencal", b""))
