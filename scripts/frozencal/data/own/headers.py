"""Finding a label table's header, and what its columns mean."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from frozencal.data.names import bare, split_named
from frozencal.data.own.sheets import Row, cell_at, is_workbook, read_sheets
from frozencal.data.own.split_flags import (
    find_flags,
    holds_answers,
    rewrite_as_splits,
    split_flagged_by,
)
from frozencal.data.problems import Problems
from frozencal.errors import InputError, did_you_mean

# For each role, headers by falling preference. Two of one rank are ambiguous.
_SPELLINGS = {
    "path": (
        "path", "filepath imagepath imgpath", "filename file imagefile imagefilename fname",
        "image img imagename photo picture", "imageid imgid", "id", "name",
    ),
    "label": (
        "label", "labelname", "classname", "class labels category target diagnosis dx",
        "classid labelid",
    ),
    "split": ("split",),
    "group": (
        "group groupid patient patientid patientno patientnr patientnumber subject subjectid "
        "subjectno participant participantid", "lesionid",
    ),
    "domain": ("domain",),
}  # fmt: skip
_REQUIRED = ("path", "label")
UNKNOWN_GROUPS = {"", "NA", "N/A", "NaN", "nan"}  # as R and pandas write a missing value
_HEADER_WITHIN = 50  # rows that are not blank


@dataclass(frozen=True)
class Table:
    header: list[str]
    columns: dict[str, int]  # by role
    rows: list[Row]


def find_table(path: str, named: Mapping[str, str], problems: Problems) -> Table:
    """Take the sheet or separator under which some early row is a header."""
    for role in named.keys() - _SPELLINGS.keys():
        roles = ", ".join(_SPELLINGS)
        raise InputError(f'`columns` has "{role}"{did_you_mean(role, _SPELLINGS)}. Use {roles}.')
    named = {role: str(header) for role, header in named.items()}
    found: dict[str, tuple[Row, Iterator[Row]]] = {}
    seen: list[Row] = []
    for name, rows in read_sheets(path, problems).items():
        try:
            for row in itertools.islice(rows, _HEADER_WITHIN):
                if all(_matches(row[1], role, named) for role in _REQUIRED):
                    found[name] = row, rows
                    break
                seen += [row] if name != " " or not seen else []
        except InputError:  # quotes need not pair up under a wrong separator
            continue
    if not found:
        raise _no_header(path, seen, named)
    if len(found) > 1 and is_workbook(path):
        raise InputError(
            f"{path} has a label table on several sheets ({', '.join(found)}). "
            "Join them on one sheet, or hide those that are not meant."
        )
    (line, header), rows = next(iter(found.values()))
    body = [row for row in rows if row[1] != header]  # joined files repeat the header
    if all(len(row) == len(header) + 1 and row[0].isdigit() and row[-1] for _, row in body):
        header = ["", *header]  # R leaves its row numbers without a header
    place = f"{path}, line {line}"
    columns = _columns(place, header, body, named)
    if "split" not in columns:
        columns |= _split_by_content(place, header, body, columns)
    if "split" not in columns:
        free = [index for index in range(len(header)) if index not in columns.values()]
        if flags := find_flags(header, body, free, problems):
            columns["split"] = rewrite_as_splits(body, flags)
    else:
        index = columns["split"]
        split = split_flagged_by(header[index])
        if split and holds_answers(body, index):
            rewrite_as_splits(body, {index: split})
    return Table(header, columns, body)


def _matches(header: Sequence[str], role: str, named: Mapping[str, str]) -> list[int]:
    if role in named and named[role] in header:
        return [index for index, cell in enumerate(header) if cell == named[role]]
    taken = {bare(name) for other, name in named.items() if other != role}
    for rank in [bare(named[role])] if role in named else _SPELLINGS[role]:
        spellings = set(rank.split()) - taken
        if matches := [index for index, cell in enumerate(header) if bare(cell) in spellings]:
            return matches
    return []


def _columns(
    place: str, header: Sequence[str], body: Sequence[Row], named: Mapping[str, str]
) -> dict[str, int]:
    # An empty `patient_id` must not hide a filled `lesion_id`.
    filled = [
        name if any(cell_at(row, i) not in UNKNOWN_GROUPS for _, row in body) else ""
        for i, name in enumerate(header)
    ]
    columns = {}
    for role in _SPELLINGS:
        matches = _matches(filled if role == "group" and role not in named else header, role, named)
        if matches:
            columns[role] = _only(place, header, role, matches)
        elif role in named:
            raise InputError(
                f'{place}: no column "{named[role]}"{did_you_mean(named[role], header)}. '
                f"Correct `{role}` under `columns`."
            )
    return columns


def _split_by_content(
    place: str, header: Sequence[str], body: Sequence[Row], columns: Mapping[str, int]
) -> dict[str, int]:
    """A column that mostly says train, val or test is the split, whatever it is called."""
    matches = [
        index
        for index in range(len(header))
        if index not in columns.values()
        and (values := [cells[index] for _, cells in body if cell_at(cells, index)])
        and sum(map(bool, map(split_named, values))) > len(values) / 2
    ]
    return {"split": _only(place, header, "split", matches)} if matches else {}


def _only(place: str, header: Sequence[str], role: str, matches: Sequence[int]) -> int:
    if len(matches) > 1:
        options = " and ".join(f'"{header[index]}"' for index in matches)
        raise InputError(
            f"{place}: the columns {options} could each be the {role}. "
            f"Rename one, or choose with `columns: {{{role}: HEADER}}`."
        )
    return matches[0]


def _no_header(path: str, seen: Sequence[Row], named: Mapping[str, str]) -> InputError:
    if not seen:
        return InputError(f"{path} is empty. It needs a `path,label` header and a row an image.")

    def likeness(row: Row) -> tuple[int, int]:
        return sum(bool(_matches(row[1], role, named)) for role in _SPELLINGS), len(row[1])

    line, cells = max(seen, key=likeness)
    missing = [role for role in _REQUIRED if not _matches(cells, role, named)]
    wanted = " or ".join(
        f'"{named[role]}"{did_you_mean(named[role], cells)}' if role in named else f'"{role}"'
        for role in missing
    )
    return InputError(
        f"{path}, line {line}: no column {wanted} among: {', '.join(cells)[:200]}\n"
        "Start the table with a header such as `path,label`, or name its columns with "
        f"`columns: {{{', '.join(f'{role}: HEADER' for role in missing)}}}`."
    )
