"""Label tables: a row an image, with its label and perhaps its split, group and domain."""

import os
import re
from collections.abc import Iterator

from frozencal.data.folders import require_file
from frozencal.data.formats import obstacle
from frozencal.data.listing import Entry, Listing, Source, skips_unreadable
from frozencal.data.names import bare, split_named
from frozencal.data.own.finder import ImageFinder
from frozencal.data.own.headers import UNKNOWN_GROUPS, Table, find_table
from frozencal.data.own.sheets import cell_at
from frozencal.data.problems import SHOWN, Problems, some
from frozencal.errors import InputError

# A whole number as programs write it. `007` and `1.10` are codes, and stay as they are.
_NUMBER = re.compile(r"-?(0|[^\D0]\d{0,14})(\.0)?|-?\d(\.\d+)?[eE]\+0\d")


def read_label_table(source: Source) -> Listing:
    path = str(source["table"])
    require_file(path)
    problems = Problems(path)
    named = source.get("columns") or {}
    table = find_table(path, named, problems)
    if not table.rows:
        raise InputError(f"{path} has a header but no rows. Add a row for each image.")
    headers = {role: table.header[index] for role, index in table.columns.items()}
    is_guess = "group" not in named and bare(headers.get("group", "group")) != "group"
    if is_guess and not source.get("group_pattern"):
        problems.warn("Column taken as the group, which no split divides", headers["group"])
    finder = ImageFinder(str(source.get("root") or os.path.dirname(path) or "."))
    skip = skips_unreadable(source)

    entries: dict[Entry, Entry] = {}
    missing = 0
    for written in _written_entries(table, problems):
        images = finder.find(written.image)
        place = f"line {written.line}"
        if not images:
            missing += 1
            hint = finder.hint(written.image) if missing <= SHOWN else ""
            root = os.path.join(finder.root, "")
            problems.unreadable(f'{place}: no file "{written.image}" under {root}{hint}', skip)
        elif len(images) > 1:
            case = f'{place}: "{written.image}" could be {some(images)}'
            problems.error("Names that fit several files", case, "Write the fuller path.")
        elif cause := obstacle(images[0]):
            problems.unreadable(f"{place}: {images[0]}: {cause}", skip)
        else:
            entry = written._replace(id=finder.name_of(images[0]), image=images[0])
            if entries.setdefault(entry._replace(line=0), entry) is not entry:
                problems.warn("Repeated rows, used once", entry.id)
    if missing and not entries:
        case = f'searched {finder.root} for the column "{headers["path"]}"'
        fix = "Set `root` to their folder, or choose with `columns: {path: HEADER}`."
        problems.error("None of the images was found", case, fix)
    _check_blanks(list(entries.values()), source, problems)
    return Listing(list(entries.values()), problems)


def _written_entries(table: Table, problems: Problems) -> Iterator[Entry]:
    """The rows that are whole, with `image` as the table has it."""
    last = max(index for index, name in enumerate(table.header) if name)
    for line, cells in table.rows:
        values = {role: cell_at(cells, i) for role, i in table.columns.items()}
        image, label, split = values["path"], values["label"], values.get("split", "")
        if cells[0].startswith("#") and (image.startswith("# ") or not (label and image)):
            continue  # a comment
        shown = f"line {line}: {', '.join(cells)[:100]!r}"
        if any(cells[last + 1 :]):
            fix = "Put quotes around a value that holds the separator, or name the column."
            problems.error("Rows with more cells than the header", shown, fix)
        elif any("\n" in value for value in values.values()):
            fix = 'Remove the line break, or the stray quote (").'
            problems.error("Values that run over several lines", shown, fix)
        elif not (image and label):
            kind = f"Rows without {'a label' if image else 'an image'}"
            problems.error(kind, shown, "Fill them in or delete them.")
        elif split and not split_named(split):
            problems.error("Unknown splits", f'line {line}: "{split}"', "Write train, val or test.")
        else:
            group, domain = (_plain(values.get(role, "")) for role in ("group", "domain"))
            group = "" if group in UNKNOWN_GROUPS else group
            yield Entry("", image, _plain(label), split_named(split), group, domain, line=line)


def _plain(value: str) -> str:
    """`3.0` and `3.00E+00` are `3`."""
    is_whole = _NUMBER.fullmatch(value) and float(value).is_integer()
    return str(int(float(value))) if is_whole else value


def _check_blanks(entries: list[Entry], source: Source, problems: Problems) -> None:
    # A table may mark only its held-out rows. Beside `train`, a blank is an oversight.
    has_train = any(entry.split == "train" for entry in entries)
    has_domains = any(entry.domain for entry in entries)
    has_groups = any(entry.group for entry in entries) and not source.get("group_pattern")
    for entry in entries:
        if has_groups and not entry.group:
            fix = "Fill them in, also under merged cells. An unknown one needs an id of its own."
            problems.error("Rows without a group", entry.place, fix)
        if has_train and not entry.split:
            problems.error("Rows without a split", entry.place, "Write train, val or test.")
        if has_domains and not entry.domain:
            problems.error("Rows without a domain", entry.place, "Fill them in or delete them.")
