"""Features, predictions or labels in a table, a row an example, as named arrays."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from frozencal.arrays import Array
from frozencal.data.array_files import StoredArray, held
from frozencal.data.columns import (
    FEATURE_SPELLINGS,
    OUTPUTS,
    Column,
    find_roles,
    find_split,
    is_split_question,
    mostly,
    role_of,
    split_in,
)
from frozencal.data.folders import file_format
from frozencal.data.names import as_spelt_in, bare, numbered_family, plain_number
from frozencal.data.source import FeatureSource, Problems
from frozencal.data.tables import (
    Table,
    as_number,
    field_at,
    is_comment,
    opened_parquet,
    parquet_batches,
    read_table,
)
from frozencal.errors import InputError, some

_ARRAY_OF_ROLE = {"path": "id", "label": "y"}  # the others are called as their roles are
_ROW_NUMBERS = re.compile(r"|unnamed\d+|index|idx|indexlevel\d+")
_BOOKKEEPING = re.compile(r"(^|[\W_])(id|fold)$", re.I)
_OUTPUT_WORDS = sorted(" ".join(OUTPUTS.values()).split(), key=len, reverse=True)
_OUTPUT = re.compile(
    rf"({'|'.join(_OUTPUT_WORDS)})(?:[\W_]+(?:class[\W_]?(?=\d))?|(?=\d)|$)(.*)", re.I
)
_TOP_ANSWER = {"confidence", "predlabel", "predicted"}
_MISSING = {"", "NA", "N/A", "n/a", "NULL", "null"}
_LIST = re.compile(r"\[|-?\d*\.\d[\de+-]*\|")

Columns = dict[str, Array]  # by header; a column of lists is a matrix


def table_arrays(path: str, source: FeatureSource, problems: Problems) -> list[StoredArray]:
    named = source.columns

    def is_text(header: str) -> bool:
        return bool(role_of(header, named)) or is_split_question(header)

    if file_format(path) == "a Parquet file":
        columns, has_header = _parquet_columns(path, is_text), True
    else:
        table = read_table(path, named, source.encoding)
        columns, has_header = _text_columns(table, is_text), table.has_header
    texts = [
        Column(h, values.tolist()) for h, values in columns.items() if values.dtype.kind == "U"
    ]
    if path != (source.labels or source.path):  # the columns may be in the file of labels alone
        named = {role: h for role, h in named.items() if bare(h) in map(bare, columns)}
    if path == source.labels and len(columns) == 1:
        roles = {"label": Column("", list(map(str, next(iter(columns.values())).tolist())))}
        columns = {}
    else:
        roles = find_roles(path, texts, named, FEATURE_SPELLINGS)
        given = roles.pop("split", None)
        if not source.ignores_splits and (split := find_split(path, texts, given, problems)):
            roles["split"] = split
    plain = {
        role: [plain_number(unicodedata.normalize("NFC", text)) for text in column.values]
        for role, column in roles.items()
    }
    arrays = [held(_ARRAY_OF_ROLE.get(role, role), np.array(plain[role], str)) for role in plain]
    used = {column.header for column in texts if column.role}
    free = {h: v for h, v in columns.items() if not (h in used or _ROW_NUMBERS.fullmatch(bare(h)))}
    numbers = {
        h: values for h, values in free.items() if values.ndim == 1 and values.dtype.kind != "U"
    }
    matrices = [held(header, free.pop(header)) for header in [*free] if free[header].ndim > 1]
    if numbers and not matrices and path != source.labels:
        if source.holds_predictions:
            labels = set(plain.get("label", [])) - {""}
            name, classes = _output_columns(path, numbers, labels, source)
            if all(classes.values()):
                arrays.append(held("classes", np.array(list(classes.values()))))
            headers = list(classes)
        else:
            name, headers = "", _feature_columns(list(numbers))
        matrix = held(name, np.column_stack([free.pop(header) for header in headers]))
        matrices = [replace(matrix, columns=tuple(headers) if has_header else ())]
    return [*arrays, *matrices, *(held(f"column {h}", values) for h, values in free.items())]


def _feature_columns(headers: list[str]) -> list[str]:
    """Beside `f0`, `f1` and so on, a column such as `age` or `fold` is no feature."""
    families = defaultdict(list)
    for header in headers:
        families[numbered_family(header)].append(header)
    numbered = [header for family in families.values() if len(family) > 1 for header in family]
    return numbered or [h for h in headers if not _BOOKKEEPING.search(h)] or headers


def _output_columns(
    path: str, numbers: Mapping[str, Array], labels: set[str], source: FeatureSource
) -> tuple[str, dict[str, str]]:
    """The name of the outputs, and the class of each of their columns ("" where none is named)."""
    headers = list(numbers)
    header_of = dict(zip(as_spelt_in(labels, headers), headers, strict=True))
    labels = {header_of.get(label, label) for label in labels}
    has_class_headers = bool(labels) and labels.issubset(headers)
    matches = [match for match in map(_OUTPUT.fullmatch, headers) if match]
    for kind in [source.outputs or "logits", source.outputs or "probabilities", ""]:
        family = [m for m in matches if split_in(m[1], OUTPUTS[kind]) == ""]
        family = [match for match in family if match[2]] or family
        is_top_answer = len(family) < 2 and len(labels) > 2
        if family and not is_top_answer and (kind or not has_class_headers):
            return kind, {match.string: match[2] for match in family}
    if not has_class_headers and _TOP_ANSWER & set(map(bare, headers)):
        raise InputError(
            f"{path} holds only each row's top answer ({', '.join(headers[:4])}). Calibration "
            "needs a column for every class, such as prob_0, prob_1 and so on."
        )
    has_fractions = {h: (values != values.round()).any() for h, values in numbers.items()}
    scores = [header for header in headers if header in labels or has_fractions[header]] or headers
    if not has_class_headers:
        scores = _feature_columns(scores)
    elif listed := set(as_spelt_in(headers, source.classes)) & set(headers):
        scores = [header for header in headers if header in listed]
    elif extra := [header for header in scores if header not in labels]:
        # Each may be a class that no row has, or something else. Probabilities show which.
        options = [header for header in scores if header in labels], scores
        sums = (np.nanmedian(sum(numbers[header] for header in each)) for each in options)
        errors = [abs(total - 1) for total in sums]
        if min(errors) > 0.01:
            raise InputError(
                f"{path}: no row has the label {some(extra)}, so that column may be no class. "
                "List the classes: `classes: [A, B, ...]`."
            )
        scores = options[int(np.argmin(errors))]
    return "", {header: header if len(scores) > 1 else "" for header in scores}


# The columns as numbers, but for those whose header `is_text`, which stay as written.


def _parquet_columns(path: str, is_text: Callable[[str], bool]) -> Columns:
    """Features may be too many to pass through text."""
    import pyarrow as pa
    import pyarrow.compute as pc

    with opened_parquet(path) as file:
        kinds = {field.name: field.type for field in file.schema_arrow}
        items = {header: getattr(kind, "value_type", kind) for header, kind in kinds.items()}
        numeric = [h for h, t in items.items() if pa.types.is_primitive(t)]
        texts = [h for h, t in items.items() if str(t) in ("string", "large_string", "string_view")]
        stored = dict(zip(numeric, file.read(numeric).columns, strict=True))
        if texts and file.metadata.num_rows:
            batches = parquet_batches(path, file, texts)
            stored |= zip(texts, pa.Table.from_batches(batches).columns, strict=True)
        columns = {}
        for header, column in ((h, stored[h]) for h in kinds if h in stored):
            is_whole = pa.types.is_integer(column.type) and not column.null_count
            if (is_whole or pa.types.is_floating(column.type)) and not is_text(header):
                columns[header] = column.to_numpy()
            elif hasattr(column.type, "value_field"):  # a list
                if len(pc.unique(pc.list_value_length(column))) != 1:
                    raise InputError(f"{path}: the lists in {header} differ in length. Mend them.")
                columns[header] = pc.list_flatten(column).to_numpy().reshape(len(column), -1)
            else:
                values = ["" if v is None or v != v else str(v) for v in column.to_pylist()]
                columns[header] = np.array(values, str)
    return columns


def _text_columns(table: Table, is_text: Callable[[str], bool]) -> Columns:
    path, header = table.path, table.header
    if len(set(filter(None, header))) < sum(map(bool, header)):
        raise InputError(f"{path} has two columns with one header. Rename one.")
    # Those of mostly numbers and their numbered kin, so that a slip in one is reported.
    free = [index for index, name in enumerate(header) if name and not is_text(name)]
    numeric = [
        index
        for index in free
        if mostly(as_number(field_at(fields, index)) is not None for _, fields in table.early)
    ]
    families = {numbered_family(header[index]) for index in numeric if table.has_header}
    numeric = sorted({*numeric, *(i for i in free if numbered_family(header[i]) in families)})
    others = sorted(set(range(len(header))) - set(numeric))
    texts: dict[int, list[str]] = {index: [] for index in others if header[index]}
    numbers, last = [], max(numeric, default=0)
    for line, fields in (each for each in table.lines() if not is_comment(each[1])):
        if any(fields[len(header) :]) or len(fields) <= last:
            raise InputError(
                f"{path}, line {line}: {len(fields)} values, where the table has {len(header)} "
                "columns. Mend or remove the row."
            )
        numbers.append(_numbers(path, line, [fields[index] for index in numeric]))
        for index, column in texts.items():
            column.append(field_at(fields, index))
    if not numbers:
        raise InputError(f"{path} has no rows. Write a row for each example.")
    columns = dict(zip(numeric, np.array(numbers).T, strict=True))
    columns |= {index: _text_or_lists(column) for index, column in texts.items()}
    return {header[index]: columns[index] for index in sorted(columns)}


def _numbers(path: str, line: int, fields: list[str]) -> Array:
    with suppress(ValueError):  # decimal commas and missing values take the slow way
        return np.array(fields, np.float64)
    numbers = [np.nan if field in _MISSING else as_number(field) for field in fields]
    has_points = any("." in field for field in fields)  # then a comma is no decimal mark
    for field, number in zip(fields, numbers, strict=True):
        if number is None or (has_points and "," in field):
            raise InputError(f'{path}, line {line}: "{field}" is no plain number. Mend it.')
    return np.array(numbers)


def _text_or_lists(column: list[str]) -> Array:
    """A list of numbers in each field, as pandas and JSON write a vector, makes a matrix."""
    if _LIST.match(column[0]):
        with suppress(ValueError):
            return np.array([re.findall(r"[^\s,|\[\]]+", field) for field in column], np.float64)
    return np.array(column, str)
