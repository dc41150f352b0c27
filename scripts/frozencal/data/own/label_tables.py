"""Label tables: a row an image, with its label and perhaps its split, group and domain."""

import os
from collections.abc import Iterator, Mapping

from frozencal.data.folders import require_file
from frozencal.data.formats import obstacle
from frozencal.data.listing import Entry, Listing
from frozencal.data.names import bare, plain_number, split_named
from frozencal.data.own.finder import ImageFinder, name_below
from frozencal.data.own.folder_splits import split_by_folders
from frozencal.data.own.headers import UNKNOWN_GROUPS
from frozencal.data.own.sheets import field_at
from frozencal.data.own.suspicions import note_guessed_encoding
from frozencal.data.own.table_shapes import Table, find_table
from frozencal.data.problems import Problems
from frozencal.data.source import Source
from frozencal.errors import SHOWN, InputError, some
from frozencal.files import require_unchanged
from frozencal.findings import Finding


def read_label_tables(source: Source, tables: Mapping[str, str]) -> Listing:
    """`tables` are by split. The rows of the table under "" may give their own."""
    listing = Listing([], Problems(source.folder or ", ".join(tables.values())))
    folders = [os.path.dirname(os.path.abspath(path)) for path in tables.values()]
    base = source.root or source.folder or os.path.commonpath(folders)
    entries: dict[Entry, Entry] = {}
    for split, path in tables.items():
        require_file(path)
        require_unchanged(path)
        listing.files[f"{split} table".strip()] = path
        for entry in _found_entries(path, split, base, source, listing):
            if entries.setdefault(entry._replace(line=0), entry) is not entry:
                listing.problems.warn(Finding("repeated_rows"), entry.id)
    listing.entries = list(entries.values())
    listing.entries = split_by_folders(listing.entries, listing.problems)
    _check_blanks(listing.entries, source, listing.problems)
    return listing


def _found_entries(
    path: str, split: str, base: str, source: Source, listing: Listing
) -> Iterator[Entry]:
    """The rows of one table whose images exist, with ids that are paths below `base`."""
    problems, skip = listing.problems, source.skips_unreadable
    table = find_table(path, source.columns, source.encoding, problems)
    if not table.rows:
        raise InputError(f"{path} has a header but no rows. Add a row for each image.")
    headers = {role: table.header[index] for role, index in table.columns.items()}
    is_guess = "group" not in source.columns and bare(headers.get("group", "group")) != "group"
    if is_guess and not source.group_pattern:
        problems.warn(Finding("group_column_guessed"), headers["group"])
    line = f"{path}, line" if split else "line"
    rows = list(_written_entries(table, line, problems))
    note_guessed_encoding(path, table.guessed_encoding, {row.label for row in rows}, problems)

    finder, missing = ImageFinder(source.root or os.path.dirname(path) or "."), 0
    for written in rows:
        fitting, place = finder.find(written.image), f"{line} {written.line}"
        images = [
            i for i in fitting if not (source.exclude and source.excludes(name_below(base, i)))
        ]
        images = finder.narrow(images, written.split or split)
        if not images and (fitting or source.excludes(written.image)):
            listing.excluded += 1
        elif not images:
            missing += 1
            hint = finder.hint(written.image) if missing <= SHOWN else ""
            root = os.path.join(finder.root, "")
            problems.unreadable(f'{place}: no file "{written.image}" under {root}{hint}', skip)
        elif len(images) > 1:
            case = f'{place}: "{written.image}" could be {some(images)}'
            fix = "Write the fuller path, or leave some out with `exclude`."
            problems.error("Names that fit several files", case, fix)
        elif cause := obstacle(images[0]):
            listing.consulted.append(images[0])
            problems.unreadable(f"{place}: {images[0]}: {cause}", skip)
        else:
            name = name_below(base, images[0])
            yield written._replace(id=name, image=images[0], split=written.split or split)
    listing.consulted += finder.consulted
    if missing and missing == len(rows):
        case = f'searched {finder.root} for the column "{headers["path"]}"'
        fix = "Set `root` to their folder, or choose with `columns: {path: HEADER}`."
        problems.error("None of the images was found", case, fix)


def _written_entries(table: Table, line: str, problems: Problems) -> Iterator[Entry]:
    """The rows that are whole, with `image` as the table has it. `line` begins each message."""
    last = max(index for index, name in enumerate(table.header) if name)
    for number, fields in table.rows:
        values = {role: field_at(fields, i) for role, i in table.columns.items()}
        image, label, split = values["path"], values["label"], values.get("split", "")
        if fields[0].startswith("#") and (
            image.startswith(("# ", "#\t")) or image == "#" or not (label and image)
        ):
            continue  # a comment
        shown = f"{line} {number}: {', '.join(fields)[:100]!r}"
        if any(fields[last + 1 :]):
            fix = "Put quotes around a value that holds the separator, or name the column."
            problems.error("Rows with more values than the header", shown, fix)
        elif any("\n" in value for value in values.values()):
            fix = 'Remove the line break, or the stray quote (").'
            problems.error("Values that run over several lines", shown, fix)
        elif not (image and label):
            kind = f"Rows without {'a label' if image else 'an image'}"
            problems.error(kind, shown, "Fill them in or delete them.")
        elif split and not split_named(split):
            case = f'{line} {number}: "{split}"'
            problems.error("Unknown splits", case, "Write train, val or test.")
        else:
            group, domain = (plain_number(values.get(role, "")) for role in ("group", "domain"))
            group = "" if group in UNKNOWN_GROUPS else group
            label, split = plain_number(label), split_named(split)
            yield Entry("", image, label, split, group, domain, line=number)


def _check_blanks(entries: list[Entry], source: Source, problems: Problems) -> None:
    # A table may mark only its held-out rows. Beside `train`, a blank is an oversight.
    has_train = any(entry.split == "train" for entry in entries) and not source.resplit
    has_domains = any(entry.domain for entry in entries)
    has_groups = any(entry.group for entry in entries) and not source.group_pattern
    for entry in entries:
        if has_groups and not entry.group:
            fix = "Fill them in, also where they are merged. An unknown one needs an id of its own."
            problems.error("Rows without a group", entry.place, fix)
        if has_train and not entry.split:
            problems.error("Rows without a split", entry.place, "Write train, val or test.")
        if has_domains and not entry.domain:
            problems.error("Rows without a domain", entry.place, "Fill them in or delete them.")
