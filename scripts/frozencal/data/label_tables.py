"""Label tables: a row an image, with its label and perhaps its split, group and domain."""

import filecmp
import functools
import itertools
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from frozencal.data.columns import (
    UNKNOWN_GROUPS,
    Column,
    Named,
    choose,
    find_roles,
    mostly,
    split_flagged_by,
    yes_or_no,
)
from frozencal.data.folders import Parts, is_image, is_named_as_image, obstacle, walk
from frozencal.data.names import bare, folded, looks_like_a_split, plain_number, split_named
from frozencal.data.source import Entry, Listing, Problems, Source
from frozencal.data.tables import Line, Table, field_at, is_comment, read_table
from frozencal.errors import SHOWN, InputError, did_you_mean, some
from frozencal.findings import Finding


def read_label_tables(source: Source, tables: Mapping[str, str]) -> Listing:
    """`tables` are by split. The rows of the table under "" may give their own."""
    listing = Listing([], Problems(source.folder or ", ".join(tables.values())))
    folders = [os.path.dirname(os.path.abspath(path)) for path in tables.values()]
    base = source.root or source.folder or os.path.commonpath(folders)
    entries: dict[Entry, Entry] = {}
    for split, path in tables.items():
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
    table, lines = _with_lines(read_table(path, source.columns, source.encoding))
    roles = _roles(table, lines, source.columns, problems)
    headers = {role: column.header for role, column in roles.items()}
    is_guess = "group" not in source.columns and bare(headers.get("group", "group")) != "group"
    if is_guess and not source.group_pattern:
        problems.warn(Finding("group_column_guessed"), headers["group"])
    line = f"{path}, line" if split else "line"
    rows = list(_written_entries(table, lines, roles, line, problems))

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


def _with_lines(table: Table) -> tuple[Table, list[Line]]:
    lines = list(table.lines())
    if not lines:
        cause = "has a header but no rows" if table.header else "is empty"
        raise InputError(f"{table.path} {cause}. It needs `path,label` and a row for each image.")
    if table.separator == " " and not table.has_header:  # spaces may also have divided the paths
        lines = [(number, _path_rejoined(fields)) for number, fields in lines]
        table = replace(table, header=[str(index) for index in range(len(lines[0][1]))])
    return table, lines


def _path_rejoined(fields: list[str]) -> list[str]:
    fields = list(filter(None, fields))
    start = len(fields) > 2 and bool(split_named(fields[0]))
    if len(fields) > 2 and is_named_as_image(fields[-2]):
        return [*fields[:start], " ".join(fields[start:-1]), fields[-1]]
    return fields


def _roles(table: Table, lines: list[Line], named: Named, problems: Problems) -> dict[str, Column]:
    columns = [
        Column(name, [field_at(fields, index) for _, fields in lines])
        for index, name in enumerate(table.header)
        if name
    ]
    roles = find_roles(table.place, columns, named, problems)
    free = [column for column in columns if not column.role and any(column.values)]
    if not table.has_header:  # a list of images and their labels, in either order
        paths = [column for column in free if mostly(map(is_named_as_image, column.values))]
        if len(paths) == 1 and len(free) == 2:
            free.remove(paths[0])
            roles |= {"path": paths[0], "label": choose(table.place, "label", free)}
    elif "label" not in roles and len(classes := list(filter(_is_class_column, free))) > 1:
        roles["label"] = _from_one_hot(table.path, lines, classes)
    if missing := [role for role in ("path", "label") if role not in roles]:
        wanted = " or ".join(f'"{role}"' for role in missing)
        seen = table.header if table.has_header else lines[0][1]
        raise InputError(
            f"{table.place}: no column {wanted} among: {', '.join(seen)[:200]}\n"
            "Start the table with a header such as `path,label`, or name its columns with "
            f"`columns: {{{', '.join(f'{role}: HEADER' for role in missing)}}}`."
        )
    return roles


def _is_class_column(column: Column) -> bool:
    if bare(column.header).startswith("is") and split_flagged_by(column.header):
        return False
    return mostly(yes_or_no(text) is not None for text in column.values if text)


def _from_one_hot(path: str, lines: list[Line], classes: Sequence[Column]) -> Column:
    """A column of 0 and 1 for each class."""
    labels = []
    for row, (number, fields) in enumerate(lines):
        answers = {c.header: yes_or_no(c.values[row]) for c in classes if c.values[row]}
        marked = [name for name, answer in answers.items() if answer]
        if len(marked) > 1 and not fields[0].startswith("#"):
            raise InputError(
                f"{path}, line {number}: {some(marked)} are all marked. "
                "This is a multi-label table, and frozencal takes one class an image. Choose one "
                "column with `columns: {label: HEADER}`, or remove the columns that are no class."
            )
        labels.append(marked[0] if marked and None not in answers.values() else "")
    for column in classes:
        column.role = "label"
    return Column("label", labels, "label")


def _written_entries(
    table: Table, lines: list[Line], roles: Mapping[str, Column], line: str, problems: Problems
) -> Iterator[Entry]:
    """The rows that are whole, with `image` as the table has it. `line` begins each message."""
    last = max(index for index, name in enumerate(table.header) if name)
    for row, (number, fields) in enumerate(lines):
        values = {role: column.values[row] for role, column in roles.items()}
        image, label, split = values["path"], values["label"], values.get("split", "")
        if fields[0].startswith("#") and (is_comment([image]) or not (label and image)):
            continue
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


# Finding the image that a value in a label table means.

_PADDED = "/"  # in no file's name; marks a number whose leading zeros a spreadsheet dropped


def name_below(base: str, path: str) -> str:
    """A stable id: the path below `base`, however the table spelled it."""
    inside, absolute = os.path.join(os.path.abspath(base), ""), os.path.abspath(path)
    name = absolute.removeprefix(inside) if absolute.startswith(inside) else path
    return unicodedata.normalize("NFC", name.replace(os.sep, "/"))


class ImageFinder:
    def __init__(self, root: str) -> None:
        self.root = root
        self.consulted: list[str] = []  # paths on which the answers so far rest
        self._absolute_root = os.path.join(os.path.abspath(root), "")

    def find(self, written: str) -> list[str]:
        """The paths that fit best: none, one, or several if `written` is ambiguous.

        A path that is not there as written may differ in letter case, lack its extension, lack
        outer folders, or have the outer folders of another computer.
        """
        written = written.replace("\\", "/")
        direct = os.path.normpath(os.path.join(self.root, written))
        if os.path.isfile(direct):
            return [direct]
        if not os.path.abspath(direct).startswith(self._absolute_root):
            self.consulted.append(direct)  # no listing of the root would show it appear
        *folders, name = [folded(part) for part in written.split("/") if part != "."] or [""]
        by_fit = defaultdict(list)
        for parts in self._by_name.get(name) or self._by_name.get(_PADDED + name, []):
            pairs = list(zip(reversed(folders), map(folded, reversed(parts[:-1])), strict=False))
            path = os.path.normpath(os.path.join(self.root, *parts))
            if all(ours == theirs for ours, theirs in pairs) and is_image(path):
                by_fit[len(pairs)].append(path)
        return by_fit[max(by_fit)] if by_fit else []

    def narrow(self, paths: list[str], split: str) -> list[str]:
        """Of several files that fit, those in the row's split folder; and one of equal files."""
        if len(paths) < 2:
            return paths
        self.consulted += paths
        folders = {path: name_below(self.root, path).split("/")[:-1] for path in paths}
        paths = [p for p in paths if split and split in map(split_named, folders[p])] or paths
        with suppress(OSError):  # an unreadable file is equal to no other
            if all(filecmp.cmp(paths[0], other, shallow=False) for other in paths[1:]):
                return paths[:1]
        return paths

    def hint(self, written: str) -> str:
        """The nearest file name. Slow, so ask only for the cases that are shown."""
        name = folded(written.replace("\\", "/").rpartition("/")[2])
        near = self._by_name.get(name) or self._by_name.get(os.path.splitext(name)[0])
        return did_you_mean(written, ["/".join(parts) for parts in near or self._files[:20_000]])

    @functools.cached_property
    def _files(self) -> list[Parts]:
        found = walk(self.root)
        self.consulted += found.folders
        return found.files

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Parts]]:
        index = defaultdict(list)
        for parts in self._files:
            name = folded(parts[-1])
            stem = os.path.splitext(name)[0]
            unpadded = [f"{_PADDED}{int(stem)}"] if stem.isdecimal() else []
            for key in {name, stem, *unpadded}:
                index[key].append(parts)
        return index


# Splits that only the paths in a table or a feature file give.

Place = tuple[str, str]  # an example's folder, and its label


def split_by_folders(entries: list[Entry], problems: Problems) -> list[Entry]:
    """Unless splits are given, `Train/3/1.png` and `Test/61.png` give them, as with `folder:`."""
    if any(entry.split for entry in entries):
        return entries
    places = [(entry.id.rpartition("/")[0], entry.label) for entry in entries]
    folders = _folders_that_differ(set(places))
    splits = {place: next(filter(None, map(split_named, folders[place])), "") for place in folders}
    if set(splits.values()) & {"val", "test"} and len(set(splits.values())) > 1:
        problems.warn(Finding("splits_from_folders"))
        return [e._replace(split=splits[place]) for e, place in zip(entries, places, strict=True)]
    alike = sorted(set(filter(looks_like_a_split, itertools.chain(*folders.values()))))
    if len(alike) > 1:
        problems.warn(Finding("folders_like_splits"), some(alike))
    return entries


def _folders_that_differ(places: set[Place]) -> dict[Place, list[str]]:
    """Without the outer folders that all share, and the class's own, which may be `train`."""
    levels = zip(*(folder.split("/") for folder, _ in places), strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    return {
        (folder, label): [
            name for name in folder.split("/")[shared:] if folded(name) != folded(label)
        ]
        for folder, label in places
    }
