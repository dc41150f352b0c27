"""The arrays in a user's file, whose format is told by its content. No code in it is ever run."""

import itertools
import json
import math
import pickle
import re
import statistics
import struct
import unicodedata
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from frozencal.arrays import Array
from frozencal.data.folders import file_format, require_file
from frozencal.data.names import bare, numbered_family, plain_number, split_named
from frozencal.data.source import FeatureSource, Problems
from frozencal.data.tables import (
    HEADER_WITHIN,
    MAX_BYTES,
    Line,
    best_sheet,
    field_at,
    first_rows,
    opened_parquet,
    read_sheets,
)
from frozencal.errors import InputError, did_you_mean, some
from frozencal.files import require_unchanged

# An array in a user's file, whose shape is known before its values are read.

PIECE_ROWS = 2048


@dataclass(frozen=True)
class StoredArray:
    name: str  # "" for the only array of a file that names none
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[], Array]
    stream: Callable[[int], Iterator[Array]] | None = None  # so many rows at a time

    def pieces(self) -> Iterator[Array]:
        if self.stream:
            return self.stream(PIECE_ROWS)
        values = self.read()
        return (values[start : start + PIECE_ROWS] for start in range(0, len(values), PIECE_ROWS))


def held(name: str, values: Array) -> StoredArray:
    """An array that is in memory or mapped."""
    return StoredArray(name, values.shape, values.dtype, lambda: values)


def from_bfloat16(bits: Array) -> Array:
    """NumPy has no such type. Its 16 bits are the top half of a float32."""
    return (bits.astype(np.uint32) << 16).view(np.float32)


# What the arrays and columns of a feature file mean, by their names.

LOGITS = "logits logit logprobs logprobabilities"
PROBABILITIES = "probabilities probability probs prob proba probas softmax yprob yproba"
UNNAMED_OUTPUTS = "predictions prediction preds pred outputs output scores score yscore ypred x p"

# For each role, names by falling preference. The best rank that a file has is used.
VALUES = ("x features", "feature feats feat embeddings embedding embeds emb vectors vector")
PER_ROW = {
    "y": (
        "y labels label",
        "ytrue groundtruth truelabel truelabels targets target labelids class classname category "
        "diagnosis dx",
    ),
    "id": ("id ids", "path paths filepath imagepath filename filenames file files image imageid"),
    "group": ("group groups", "groupid patient patientid subject subjectid participant lesionid"),
    "domain": ("domain domains",),
    "split": ("split splits",),
}
# The names that give an array its role whatever it holds. An array of `paths` is no id.
SURE = {"y": PER_ROW["y"], "mid": ("mid",)} | {r: PER_ROW[r][:1] for r in ("id", "group", "domain")}
SHARED = {"classes": "classes classnames", "head_weight": "headweight", "head_bias": "headbias"}


def split_of(name: str, words: str) -> str | None:
    """The split in `train_x` or `X_valid`, "" for plain `x`, and None if no word fits."""
    name = bare(name)
    for word in words.split():
        for rest in {name.removeprefix(word), name.removesuffix(word)} - {name}:
            if not rest or split_named(rest):
                return split_named(rest)
    return None


def best_named(arrays: list[StoredArray], ranks: Sequence[str]) -> list[tuple[str, StoredArray]]:
    """The arrays of the best rank that any has, each with its split."""
    for words in ranks:
        named = [(split_of(array.name, words), array) for array in arrays]
        if found := [(split, array) for split, array in named if split is not None]:
            return found
    return []


# The arrays in a user's file, whose format is told by its content. No code in it is ever run.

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


# Features, predictions or labels in a table, a row an example, as named arrays.

_ROLE_OF_KEY = {"path": "id", "label": "y"}  # the other keys of `columns` are roles as they stand
_ROW_NUMBERS = re.compile(r"|unnamed\d+|index|idx|indexlevel\d+")
_OUTPUT_WORDS = sorted(f"{LOGITS} {PROBABILITIES} {UNNAMED_OUTPUTS}".split(), key=len, reverse=True)
_OUTPUT = re.compile(
    rf"({'|'.join(_OUTPUT_WORDS)})(?:[\W_]+(?:class[\W_]?(?=\d))?|(?=\d)|$)(.*)", re.I
)


def table_arrays(path: str, source: FeatureSource, problems: Problems) -> list[StoredArray]:
    named = {bare(header): _ROLE_OF_KEY.get(key, key) for key, header in source.columns.items()}

    def role_of(header: str) -> str:
        free = (role for role in PER_ROW if role not in named.values())
        found = (role for role in free if bare(header) in " ".join(PER_ROW[role]).split())
        return named.get(bare(header)) or next(found, "")

    is_parquet = file_format(path) == "a Parquet file"
    columns = parquet_columns(path) if is_parquet else text_columns(path, source.encoding, role_of)
    if path == (source.labels or source.path):
        for header in source.columns.values():
            if bare(header) not in map(bare, columns.by_header):
                hint = did_you_mean(header, columns.by_header)
                raise InputError(f'{path} has no column "{header}"{hint}. Correct `columns`.')
    roles = {header: role_of(header) for header in columns.by_header}
    return _arrays(path, columns, roles, source, problems)


def _names_splits(values: Array) -> bool:
    """A lone column that mostly says train, val or test is the split, whatever it is called."""
    is_text = values.ndim == 1 and values.dtype.kind == "U"
    return is_text and sum(bool(split_named(text)) for text in values.tolist()) > len(values) / 2


def _arrays(
    path: str,
    columns: "Columns",
    roles: Mapping[str, str],
    source: FeatureSource,
    problems: Problems,
) -> list[StoredArray]:
    if path == source.labels and len(columns.by_header) == 1:
        roles = dict.fromkeys(roles, "y")
    chosen = set(map(bare, source.columns.values()))
    ids = sorted((h for h in roles if roles[h] == "id"), key=lambda h: bare(h) != "id")
    chosen |= set(map(bare, ids[:1]))
    splits = [
        header
        for header, values in columns.by_header.items()
        if roles[header] == "split" or (not roles[header] and _names_splits(values))
    ]
    arrays, numbers, labels = [], {}, set[str]()
    for header, values in columns.by_header.items():
        if roles[header]:
            values = np.array(
                [
                    plain_number(unicodedata.normalize("NFC", str(value)))
                    for value in values.tolist()
                ],
                str,
            )
            labels |= set(values.tolist()) if roles[header] == "y" else set()
            is_renamed = bare(header) in chosen or len(roles) == 1
            arrays.append(held(roles[header] if is_renamed else header, values))
        elif _ROW_NUMBERS.fullmatch(bare(header)):
            continue
        elif values.ndim == 1 and values.dtype.kind in "fiub":
            numbers[header] = values
        else:
            arrays.append(held("split" if [header] == splits else header, values))

    has_matrix = any(len(array.shape) > 1 for array in arrays)
    if not numbers or has_matrix or path == source.labels:
        return arrays + list(itertools.starmap(held, numbers.items()))
    if source.holds_predictions:
        name, classes = _output_columns(path, numbers, labels, source)
        if all(classes.values()):
            arrays.append(held("classes", np.array(list(classes.values()))))
        used = list(classes)
    else:
        name, used = "", _feature_columns(list(numbers))
    matrix: Array = np.column_stack([numbers.pop(header) for header in used])
    return [*arrays, held(name, matrix), *(held(f"column {h}", v) for h, v in numbers.items())]


def _feature_columns(headers: list[str]) -> list[str]:
    """Beside `f0`, `f1` and so on, a column such as `age` or `fold` is no feature."""
    families = defaultdict(list)
    for header in headers:
        families[numbered_family(header)].append(header)
    return [h for family in families.values() if len(family) > 1 for h in family] or headers


def _output_columns(
    path: str, numbers: Mapping[str, Array], labels: set[str], source: FeatureSource
) -> tuple[str, dict[str, str]]:
    """The name of the outputs, and the class of each of their columns ("" where none is named)."""
    headers = list(numbers)
    matches = [match for match in map(_OUTPUT.fullmatch, headers) if match]
    kinds = {"logits": LOGITS, "probabilities": PROBABILITIES}
    for kind in [source.outputs or "logits", source.outputs or "probabilities", ""]:
        family = [m for m in matches if split_of(m[1], kinds.get(kind, UNNAMED_OUTPUTS)) == ""]
        family = [match for match in family if match[2]] or family
        is_top_answer = len(family) < 2 and len(labels) > 2
        if family and not is_top_answer and (kind or not labels.issubset(headers) or not labels):
            return kind, {match.string: match[2] for match in family}
    if any(bare(header) in ("confidence", "predlabel", "predicted") for header in headers) and (
        not labels or not labels.issubset(headers)
    ):
        raise InputError(
            f"{path} holds only each row's top answer ({', '.join(headers[:4])}). Calibration "
            "needs a column for every class, such as prob_0, prob_1 and so on."
        )
    scores = [
        h for h in headers if h in labels or (numbers[h] != numbers[h].round()).any()
    ] or headers
    scores = scores if labels and labels.issubset(scores) else _feature_columns(scores)
    return "", {header: header if len(scores) > 1 else "" for header in scores}


# The columns of a table that holds mostly numbers.

_MISSING = {"", "NA", "N/A", "NULL", "null"}
_UNNAMED_SERIES = ["", "0"]  # the header that pandas gives it
_LIST = re.compile(r"\[|-?\d*\.\d[\de+-]*\|")


class Columns(NamedTuple):
    by_header: dict[str, Array]  # a column of lists is a matrix


def parquet_columns(path: str) -> Columns:
    import pyarrow as pa
    import pyarrow.compute as pc

    with opened_parquet(path) as file:
        table = file.read()
        columns = {}
        for header, column in zip(table.column_names, table.columns, strict=True):
            is_whole = pa.types.is_integer(column.type) and not column.null_count
            if is_whole or pa.types.is_floating(column.type):
                columns[header] = column.to_numpy()
            elif hasattr(column.type, "value_field"):  # a list
                if len(pc.unique(pc.list_value_length(column))) != 1:
                    raise InputError(f"{path}: the lists in {header} differ in length. Mend them.")
                columns[header] = pc.list_flatten(column).to_numpy().reshape(len(column), -1)
            elif not (pa.types.is_nested(column.type) or pa.types.is_binary(column.type)):
                texts = ["" if value is None else str(value) for value in column.to_pylist()]
                columns[header] = np.array(texts, str)
    return Columns(columns)


def text_columns(path: str, encoding: str | None, is_text: Callable[[str], object]) -> Columns:
    """Columns without a header are numbered. Those whose header `is_text` stay as written."""
    sheets = read_sheets(path, encoding)
    sheet = best_sheet(sheets.by_name)
    header, start = _find_header(first_rows(sheet), is_text)
    rows = (row for row in itertools.islice(sheet(), start, None) if _is_data(row, header))
    early = list(itertools.islice(rows, HEADER_WITHIN))
    if not early:
        raise InputError(f"{path} has no rows. Write a row for each example.")
    if all(len(fields) == len(header) + 1 and fields[-1] for _, fields in early):
        header = ["", *header]  # R leaves its row numbers without a header
    numeric = _numeric_columns(header, early, is_text)
    others = sorted(set(range(len(header))) - set(numeric))
    texts: dict[int, list[str]] = {index: [] for index in others if header[index]}
    numbers = []
    for line, fields in itertools.chain(early, rows):
        if len(fields) < len(header) or any(fields[len(header) :]):
            fields = _fitted(path, line, fields, header, numeric)
        numbers.append(_numbers(path, line, [fields[index] for index in numeric]))
        for index, column in texts.items():
            column.append(fields[index])
    columns = dict(zip(numeric, np.array(numbers).T, strict=True))
    columns |= {index: _text_or_lists(column) for index, column in texts.items()}
    by_header = {header[index]: columns[index] for index in sorted(columns)}
    if len(by_header) < len(columns):
        raise InputError(f"{path} has two columns with one header. Rename one.")
    return Columns(by_header)


def _numeric_columns(
    header: list[str], early: list[Line], is_text: Callable[[str], object]
) -> list[int]:
    """Those of mostly numbers and their numbered kin, so that a slip in one is reported."""
    free = [index for index, name in enumerate(header) if name and not is_text(name)]
    families = {
        numbered_family(header[index])
        for index in free
        if sum(_is_number(field_at(fields, index)) for _, fields in early) > len(early) / 2
    }
    return [index for index in free if numbered_family(header[index]) in families]


def _find_header(early: list[Line], is_text: Callable[[str], object]) -> tuple[list[str], int]:
    """The header, numbered where the table has none, and the position of the first row under it."""
    if not early:
        return [], 0
    if early[0][1] == _UNNAMED_SERIES:
        return _UNNAMED_SERIES, 1
    filled = [0 if row[0].startswith("# ") else sum(map(bool, row)) for _, row in early]
    width = statistics.median_high(filled)
    fitting = (
        position
        for position, count in enumerate(filled)
        if count >= max(width - 1, min(width, 2))
        or (count and any(map(is_text, early[position][1])))
    )
    start = next(fitting, 0)  # what lies above is a title
    top, below = early[start][1], early[min(start + 1, len(early) - 1)][1]
    counted = [field for field in top if field]
    is_header = (
        any(map(is_text, top))
        or any(_is_number(b) and not _is_number(t) for t, b in zip(top, below, strict=False))
        or (len(counted) > 1 and counted == [str(number) for number in range(len(counted))])
    )
    if is_header:
        return top, start + 1
    return [str(index) if field else "" for index, field in enumerate(top)], start


def _is_data(row: Line, header: list[str]) -> bool:
    """Not a comment, nor the header again, as joined files have it."""
    return not row[1][0].startswith("# ") and (len(header) < 2 or row[1] != header)


def _is_number(text: str) -> bool:
    try:
        _number(text)
    except ValueError:
        return False
    return bool(text)


def _number(text: str) -> float:
    return np.nan if text in _MISSING else float(text.replace(",", ".").replace("\u2212", "-"))


def _fitted(
    path: str, line: int, fields: list[str], header: list[str], numeric: list[int]
) -> list[str]:
    if any(fields[len(header) :]) or len(fields) <= max(numeric, default=0):
        raise InputError(
            f"{path}, line {line}: {len(fields)} values, where the table has {len(header)} "
            "columns. Mend or remove the row."
        )
    return fields + [""] * (len(header) - len(fields))


def _numbers(path: str, line: int, fields: list[str]) -> Array:
    try:
        return np.array(fields, np.float64)
    except ValueError:  # decimal commas and missing values take the slow way
        has_points = any("." in field for field in fields)  # then a comma is no decimal mark
        for field in fields:
            if field and (not _is_number(field) or (has_points and "," in field)):
                raise InputError(
                    f'{path}, line {line}: "{field}" is no plain number. Mend it.'
                ) from None
        return np.array(list(map(_number, fields)))


def _text_or_lists(column: list[str]) -> Array:
    """A list of numbers in each field, as pandas and JSON write a vector, makes a matrix."""
    if _LIST.match(column[0]):
        with suppress(ValueError):
            return np.array([re.findall(r"[^\s,|\[\]]+", field) for field in column], np.float64)
    return np.array(column, str)
