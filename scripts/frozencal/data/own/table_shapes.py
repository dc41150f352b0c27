"""A label table in any of its shapes: with a label column, one-hot, or without a header."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from frozencal.data.formats import is_named_as_image
from frozencal.data.names import bare
from frozencal.data.own.headers import (
    REQUIRED,
    find_columns,
    matches_of,
    no_header,
    split_by_content,
)
from frozencal.data.own.sheets import Row, Sheet, field_at, first_rows, is_workbook, read_sheets
from frozencal.data.own.split_flags import (
    answer,
    find_flags,
    holds_answers,
    rewrite_as_splits,
    split_flagged_by,
)
from frozencal.data.problems import Problems
from frozencal.errors import InputError, some

Named = Mapping[str, str]  # the headers that the user chose, by role
Headed = tuple[Row, list[Row]]  # a header, and the rows under it


@dataclass(frozen=True)
class Table:
    header: list[str]
    columns: dict[str, int]  # by role
    rows: list[Row]
    guessed_encoding: str


def find_table(path: str, named: Named, encoding: str | None, problems: Problems) -> Table:
    sheets = read_sheets(path, encoding)
    (line, header), body = _find_shape(path, sheets.by_name, named)
    place = f"{path}, line {line}"
    columns = find_columns(place, header, body, named)
    if "split" not in columns:
        columns |= split_by_content(place, header, body, columns)
    if "split" not in columns:
        free = [index for index in range(len(header)) if index not in columns.values()]
        if flags := find_flags(header, body, free, problems):
            columns["split"] = rewrite_as_splits(body, flags)
    else:
        index = columns["split"]
        split = split_flagged_by(header[index])
        if split and holds_answers(body, index):
            rewrite_as_splits(body, {index: split})
    return Table(header, columns, body, sheets.guessed_encoding)


def _find_shape(path: str, sheets: Mapping[str, Sheet], named: Named) -> Headed:
    """Take the first shape that some sheet or separator gives."""
    for shape in (_with_label_column, _one_hot, _without_header):
        found = ((name, shape(path, sheet, named)) for name, sheet in sheets.items())
        fitting = ((name, table) for name, table in found if table)
        tables = dict(itertools.islice(fitting, None if is_workbook(path) else 1))
        if len(tables) > 1:
            raise InputError(
                f"{path} has a label table on several sheets ({', '.join(tables)}). "
                "Join them on one sheet, or hide those that are not meant."
            )
        if tables:
            return next(iter(tables.values()))
    seen = [row for name, sheet in sheets.items() if name != " " for row in first_rows(sheet)]
    raise no_header(path, seen, named)


def _under_header(sheet: Sheet, is_header: Callable[[list[str]], bool]) -> Headed | None:
    start = next((n for n, row in enumerate(first_rows(sheet)) if is_header(row[1])), None)
    if start is None:
        return None
    (line, header), *rows = itertools.islice(sheet(), start, None)
    body = [row for row in rows if row[1] != header]  # joined files repeat the header
    if all(len(row) == len(header) + 1 and row[0].isdigit() and row[-1] for _, row in body):
        header = ["", *header]  # R leaves its row numbers without a header
    return (line, header), body


def _with_label_column(path: str, sheet: Sheet, named: Named) -> Headed | None:
    return _under_header(sheet, lambda row: all(matches_of(row, r, named) for r in REQUIRED))


def _one_hot(path: str, sheet: Sheet, named: Named) -> Headed | None:
    """A column of 0 and 1 for each class. Their values move to a new label column."""
    headed = _under_header(sheet, lambda row: len(row) > 2 and bool(matches_of(row, "path", named)))
    if headed is None or "label" in named:
        return None
    (line, header), body = headed
    taken = find_columns(f"{path}, line {line}", header, body, named).values()
    classes = {
        index: name
        for index, name in enumerate(header)
        if name and index not in taken and _is_class_column(name, body, index)
    }
    if len(classes) < 2:
        return None

    def with_label(label: str, fields: list[str]) -> list[str]:
        kept = ["" if index in classes else field_at(fields, index) for index in range(len(header))]
        return [*kept, label, *fields[len(header) :]]

    rows = []
    for number, fields in body:
        answers = {index: answer(fields, index) for index in classes if field_at(fields, index)}
        marked = [index for index in answers if answers[index]]
        if len(marked) > 1 and not fields[0].startswith("#"):
            raise InputError(
                f"{path}, line {number}: {some([classes[i] for i in marked])} are all marked. "
                "This is a multi-label table, and frozencal takes one class an image. Choose one "
                "column with `columns: {label: HEADER}`, or remove the columns that are no class."
            )
        label = classes[marked[0]] if marked and None not in answers.values() else ""
        rows.append((number, with_label(label, fields)))
    return (line, [*header, "label"]), rows


def _is_class_column(name: str, body: Sequence[Row], index: int) -> bool:
    if bare(name).startswith("is") and split_flagged_by(name):
        return False
    answers = [answer(fields, index) for _, fields in body if field_at(fields, index)]
    return answers.count(None) < len(answers) / 2


def _without_header(path: str, sheet: Sheet, named: Named) -> Headed | None:
    """Lines of an image's file name and its label, in either order."""
    early = [_pair(fields) for _, fields in first_rows(sheet) if not fields[0].startswith("#")]
    if named or not early or not early[0] or early.count(None) > len(early) / 2:
        return None
    rows = [(line, _pair(fields) or fields) for line, fields in sheet()]
    return (rows[0][0], ["path", "label"]), rows


def _pair(fields: list[str]) -> list[str] | None:
    fields = [field for field in fields if field]
    is_image = list(map(is_named_as_image, fields))
    if len(fields) < 2 or sum(is_image) != 1 or fields[0].startswith("#"):
        return None
    if is_image[-2]:  # where spaces separate, they may also have divided the path
        return [" ".join(fields[:-1]), fields[-1]]
    return fields[::-1] if len(fields) == 2 else None
