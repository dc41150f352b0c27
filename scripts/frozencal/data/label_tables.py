"""Label tables: a row an image, with its label and perhaps its split, group and domain."""

import filecmp
import functools
import itertools
import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from frozencal.data.folders import Parts, is_image, is_named_as_image, obstacle, require_file, walk
from frozencal.data.names import bare, folded, looks_like_a_split, plain_number, split_named
from frozencal.data.source import Entry, Listing, Problems, Source
from frozencal.data.tables import (
    REQUIRED,
    UNKNOWN_GROUPS,
    Line,
    Sheet,
    field_at,
    find_columns,
    first_rows,
    is_workbook,
    matches_of,
    no_header,
    read_sheets,
    split_by_content,
)
from frozencal.errors import SHOWN, InputError, did_you_mean, some
from frozencal.files import require_unchanged
from frozencal.findings import Finding

# Label tables: a row an image, with its label and perhaps its split, group and domain.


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


def _written_entries(table: "Table", line: str, problems: Problems) -> Iterator[Entry]:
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


# A label table in any of its shapes: with a label column, one-hot, or without a header.

Named = Mapping[str, str]  # the headers that the user chose, by role
Headed = tuple[Line, list[Line]]  # a header, and the rows under it


@dataclass(frozen=True)
class Table:
    header: list[str]
    columns: dict[str, int]  # by role
    rows: list[Line]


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
    return Table(header, columns, body)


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


def _is_class_column(name: str, body: Sequence[Line], index: int) -> bool:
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


# Columns that give the split by yes or no, such as `is_test`.

_ANSWERS = {
    **dict.fromkeys(["1", "true", "t", "yes", "y"], True),
    **dict.fromkeys(["0", "false", "f", "no", "n"], False),
}


def split_flagged_by(name: str) -> str:
    """The split that a header such as `is_test`, `valid` or `is_training_image` marks, or ""."""
    return split_named(bare(name).removeprefix("is").removesuffix("image"))


def holds_answers(body: Sequence[Line], index: int) -> bool:
    return any(answer(fields, index) is not None for _, fields in body)


def find_flags(
    header: Sequence[str], body: Sequence[Line], free: Iterable[int], problems: Problems
) -> dict[int, str]:
    """The `free` columns that surely mark a split. A bare `test` may as well be a finding."""
    flags = {}
    for index in free:
        name, split = header[index], split_flagged_by(header[index])
        if not split or not holds_answers(body, index):
            continue
        marked = sum(answer(fields, index) is True for _, fields in body)
        if not bare(name).startswith("is"):
            problems.warn(Finding("split_column_unused", column=name), name)
        elif split == "val" and marked > len(body) / 2:  # `is_valid` may mean "the image is fine"
            case = f'"{name}" marks {marked} of {len(body)} rows'
            fix = f"If it gives the split, set `columns: {{split: {name}}}`; else rename it."
            problems.error("Most rows would be validation", case, fix)
        else:
            problems.warn(Finding("split_column_guessed"), name)
            flags[index] = split
    return flags


def rewrite_as_splits(body: Sequence[Line], flags: Mapping[int, str]) -> int:
    """Write each row's split into the first of the `flags` columns, and return its index."""
    unmarked = next((s for s in ("train", "test", "val") if s not in flags.values()), "")
    # A blank means no, unless no is spelt out elsewhere in its column.
    spelt_out = {i for i in flags if any(answer(fields, i) is False for _, fields in body)}
    first = min(flags)
    for _, fields in body:
        fields += [""] * (max(flags) + 1 - len(fields))
        unclear = [i for i in flags if answer(fields, i) is None and (fields[i] or i in spelt_out)]
        marked = " and ".join(split for i, split in flags.items() if answer(fields, i))
        fields[first] = marked or (fields[unclear[0]] if unclear else unmarked)
    return first


def answer(fields: Sequence[str], index: int) -> bool | None:
    """Yes or no, however it is spelt; None for anything else."""
    return _ANSWERS.get(plain_number(folded(field_at(fields, index)).replace(",", ".")))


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
