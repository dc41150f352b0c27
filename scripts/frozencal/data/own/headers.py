"""What the columns of a label table mean."""

from collections.abc import Mapping, Sequence

from frozencal.data.names import bare, split_named
from frozencal.data.own.sheets import Row, field_at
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
REQUIRED = ("path", "label")
UNKNOWN_GROUPS = {"", "NA", "N/A", "NaN", "nan"}  # as R and pandas write a missing value


def matches_of(header: Sequence[str], role: str, named: Mapping[str, str]) -> list[int]:
    """The columns that could have `role`. `named` holds the headers that the user chose."""
    if role in named and named[role] in header:
        return [index for index, field in enumerate(header) if field == named[role]]
    taken = {bare(name) for other, name in named.items() if other != role}
    for rank in [bare(named[role])] if role in named else _SPELLINGS[role]:
        spellings = set(rank.split()) - taken
        if matches := [index for index, field in enumerate(header) if bare(field) in spellings]:
            return matches
    return []


def find_columns(
    place: str, header: Sequence[str], body: Sequence[Row], named: Mapping[str, str]
) -> dict[str, int]:
    # An empty `patient_id` must not hide a filled `lesion_id`.
    filled = [
        name if any(field_at(row, i) not in UNKNOWN_GROUPS for _, row in body) else ""
        for i, name in enumerate(header)
    ]
    columns = {}
    for role in _SPELLINGS:
        matches = matches_of(
            filled if role == "group" and role not in named else header, role, named
        )
        if matches:
            columns[role] = _only(place, header, role, matches)
        elif role in named:
            raise InputError(
                f'{place}: no column "{named[role]}"{did_you_mean(named[role], header)}. '
                f"Correct `{role}` under `columns`."
            )
    return columns


def split_by_content(
    place: str, header: Sequence[str], body: Sequence[Row], columns: Mapping[str, int]
) -> dict[str, int]:
    """A column that mostly says train, val or test is the split, whatever it is called."""
    matches = [
        index
        for index in range(len(header))
        if index not in columns.values()
        and (values := [fields[index] for _, fields in body if field_at(fields, index)])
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


def no_header(path: str, seen: Sequence[Row], named: Mapping[str, str]) -> InputError:
    if not seen:
        return InputError(f"{path} is empty. It needs a `path,label` header and a row an image.")

    def likeness(row: Row) -> tuple[int, int]:
        return sum(bool(matches_of(row[1], role, named)) for role in _SPELLINGS), len(row[1])

    line, fields = max(seen, key=likeness)
    missing = [role for role in REQUIRED if not matches_of(fields, role, named)]
    wanted = " or ".join(
        f'"{named[role]}"{did_you_mean(named[role], fields)}' if role in named else f'"{role}"'
        for role in missing
    )
    return InputError(
        f"{path}, line {line}: no column {wanted} among: {', '.join(fields)[:200]}\n"
        "Start the table with a header such as `path,label`, or name its columns with "
        f"`columns: {{{', '.join(f'{role}: HEADER' for role in missing)}}}`."
    )
