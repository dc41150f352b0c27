"""Features, predictions or labels in a table, a row an example, as named arrays."""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from frozencal.arrays import Array
from frozencal.data.feature_source import FeatureSource
from frozencal.data.formats import file_format
from frozencal.data.names import bare, numbered_family, plain_number, split_named
from frozencal.data.own.number_tables import Columns, parquet_columns, text_columns
from frozencal.data.own.roles import LOGITS, PER_ROW, PROBABILITIES, UNNAMED_OUTPUTS, split_of
from frozencal.data.own.stored_arrays import StoredArray, held
from frozencal.data.own.suspicions import note_guessed_encoding
from frozencal.data.problems import Problems
from frozencal.errors import InputError, did_you_mean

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
    path: str, columns: Columns, roles: Mapping[str, str], source: FeatureSource, problems: Problems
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
    note_guessed_encoding(path, columns.guessed_encoding, labels, problems)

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
