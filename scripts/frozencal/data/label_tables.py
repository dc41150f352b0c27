"""Label tables: a row an image, with its label and perhaps its split, group and domain."""

import filecmp
import functools
import itertools
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from frozencal.data.columns import (
    NAME_THE_SPLITS,
    UNKNOWN_GROUPS,
    Column,
    choose,
    find_roles,
    find_split,
    is_split_question,
    mostly,
    yes_or_no,
)
from frozencal.data.folders import Parts, is_image, is_named_as_image, obstacle, walk
from frozencal.data.labels import LABEL_OR_LEAVE
from frozencal.data.names import bare, folded, plain_number, split_named
from frozencal.data.source import Entry, Listing, Problems, Source
from frozencal.data.tables import Line, Table, embedded_files, field_at, is_comment, read_table
from frozencal.errors import SHOWN, InputError, did_you_mean, some
from frozencal.findings import Finding

_SAMPLE = 20  # values that show whether a column names files
_SAMPLED_IMAGES = 100


def read_label_tables(
    source: Source, tables: Sequence[tuple[str, str]], store_dir: Path | None = None
) -> Listing:
    """Each table comes after its split, or "". Images inside one are written to `store_dir`."""
    paths = [path for _, path in tables]
    listing = Listing([], Problems(source.folder or ", ".join(paths)))
    folders = [os.path.dirname(os.path.abspath(path)) for path in paths]
    base = source.root or source.folder or os.path.commonpath(folders)
    entries: dict[Entry, Entry] = {}
    for number, (split, path) in enumerate(tables):
        listing.files[f"{split} table {number}"] = path
        finder = ImageFinder(source.root or os.path.dirname(path) or ".")
        table, lines = _with_lines(read_table(path, source.columns, source.encoding), finder)
        roles = _roles(table, lines, source, finder, listing.problems)
        line = f"{path}, line" if split else "line"
        rows = [
            row._replace(split=row.split or split)
            for row in _written_entries(table, lines, roles, line, source, listing.problems)
        ]
        header = roles["path"].header
        if header in table.embedded:
            folder = Path(store_dir or "", f"table{number}")
            found = _embedded(rows, path, header, base, folder, bool(store_dir), source, listing)
        else:
            found = list(_found(rows, finder, header, base, line, source, listing))
        for entry in found:
            if entries.setdefault(entry._replace(line=0, spare=()), entry) is not entry:
                listing.problems.warn(Finding("repeated_rows"), entry.id)
        listing.consulted += finder.consulted
    listing.entries = list(entries.values())
    _check_blanks(listing.entries, source, listing.problems)
    return listing


def _found(
    rows: list[Entry],
    finder: "ImageFinder",
    header: str,
    base: str,
    line: str,
    source: Source,
    listing: Listing,
) -> Iterator[Entry]:
    """The rows whose images exist, with ids that are paths below `base`."""
    problems, skip, missing = listing.problems, source.skips_unreadable, 0
    for written in rows:
        fitting, place = finder.find(written.image), f"{line} {written.line}"
        images = [
            i for i in fitting if not (source.exclude and source.excludes(name_below(base, i)))
        ]
        images = finder.narrow(images, written.split)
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
            yield written._replace(id=name, image=images[0])
    if missing and missing == len(rows):
        case = f'searched {finder.root} for the column "{header}"'
        fix = "Set `root` to their folder, or choose with `columns: {path: HEADER}`."
        problems.error("None of the images was found", case, fix)


def _embedded(
    rows: list[Entry],
    path: str,
    header: str,
    base: str,
    folder: Path,
    writes: bool,
    source: Source,
    listing: Listing,
) -> list[Entry]:
    """The rows of a table that holds its images, whose files are named by their row alone."""
    table = os.path.splitext(name_below(base, path))[0]
    named = (
        row._replace(id=f"{table}/{row.image}", image=str(folder / str(row.line))) for row in rows
    )
    by_line = {entry.line: entry for entry in named if not source.excludes(entry.id)}
    listing.excluded += len(rows) - len(by_line)
    listing.unpacked |= {entry.image for entry in by_line.values()}
    listing.samples += itertools.islice(embedded_files(path, header), _SAMPLED_IMAGES)
    if writes:
        folder.mkdir(parents=True, exist_ok=True)
        for line, content in enumerate(embedded_files(path, header), start=1):
            if line in by_line:
                Path(by_line[line].image).write_bytes(content)
    return list(by_line.values())


def _with_lines(table: Table, finder: "ImageFinder") -> tuple[Table, list[Line]]:
    lines = list(table.lines())
    if not lines:
        cause = "has a header but no rows" if table.header else "is empty"
        raise InputError(f"{table.path} {cause}. It needs `path,label` and a row for each image.")
    if table.has_header:
        return table, lines
    top, below = lines[0][1], {field for _, fields in lines[1:] for field in fields}
    is_unlike = below.isdisjoint(top) and not any(map(is_named_as_image, top))
    if is_unlike and len(lines) > 2 and not any(map(finder.find, top)):  # above ids and words
        return replace(table, header=top, has_header=True), lines[1:]
    if table.separator == " ":  # spaces may also have divided the paths
        lines = [(number, _path_rejoined(fields)) for number, fields in lines]
        table = replace(table, header=[str(index) for index in range(len(lines[0][1]))])
    return table, lines


def _path_rejoined(fields: list[str]) -> list[str]:
    fields = list(filter(None, fields))
    start = len(fields) > 2 and bool(split_named(fields[0]))
    if len(fields) > 2 and is_named_as_image(fields[-2]):
        return [*fields[:start], " ".join(fields[start:-1]), fields[-1]]
    return fields


def _roles(
    table: Table, lines: list[Line], source: Source, finder: "ImageFinder", problems: Problems
) -> dict[str, Column]:
    """By their headers, and where those do not tell, by their values."""
    named, place = source.columns, table.place
    columns = [
        Column(name, [field_at(fields, index) for _, fields in lines])
        for index, name in enumerate(table.header)
        if name
    ]

    def free() -> list[Column]:
        return [column for column in columns if not column.role and any(column.values)]

    roles = find_roles(place, columns, named)
    if "path" not in named and (paths := _path_columns(table, roles.get("path"), free(), finder)):
        roles.get("path", paths[0]).role = ""
        roles["path"] = choose(place, "path", paths)
    if "label" not in named and table.has_header:
        label, classes = roles.get("label"), list(filter(_is_class_column, free()))
        if label and _is_one_hot([label, *classes]):  # a class may be called `Y` or `target`
            roles["label"] = _from_one_hot(table.path, lines, [label, *classes])
        elif label and bare(label.header) == "y" and "x" in map(bare, table.header):
            del roles["label"]  # a coordinate
        elif not label and len(classes) > 1:
            roles["label"] = _from_one_hot(table.path, lines, classes)
    given = roles.pop("split", None)
    # Splits that will be ignored still tell files of one name apart, but their faults are none.
    with suppress(InputError) if source.ignores_splits else nullcontext():
        reported = Problems("") if source.ignores_splits else problems
        if split := find_split(place, columns, given, reported):
            roles["split"] = split
    if "path" in roles and "label" not in roles and len(rest := free()) == 1:
        is_alone = all(column.role in ("path", "split") for column in columns if column not in rest)
        if not table.has_header:
            roles["label"] = choose(place, "label", rest)
        elif is_alone and len(set(rest[0].values)) <= len(lines) / 2:
            roles["label"] = choose(place, "label", rest)
            problems.warn(Finding("label_column_guessed"), rest[0].header)
    _require_roles(table, lines, roles, source)
    group = roles["group"].header if "group" in roles.keys() - named.keys() else "group"
    if bare(group) != "group" and not source.group_pattern:
        problems.warn(Finding("group_column_guessed"), group)
    return roles


def _require_roles(
    table: Table, lines: list[Line], roles: Mapping[str, Column], source: Source
) -> None:
    missing = [role for role in ("path", "label") if role not in roles]
    is_numbered = not missing and len(set(roles["label"].values)) == len(lines) > 5
    if (missing == ["label"] and len(table.header) == 1) or (
        is_numbered and source.needs_training_rows and not table.has_header
    ):
        raise InputError(
            f"{table.path} is a list of images without classes. Join it with its labels into one "
            "table, under the header `path,label`, or give its class folders as `folder`."
        )
    if missing:
        wanted = " or ".join(f'"{role}"' for role in missing)
        seen = table.header if table.has_header else lines[0][1]
        raise InputError(
            f"{table.place}: no column {wanted} among: {', '.join(seen)[:200]}\n"
            "Start the table with a header such as `path,label`, or name its columns with "
            f"`columns: {{{', '.join(f'{role}: HEADER' for role in missing)}}}`"
            + ("." if table.has_header else ", where HEADER is a column's number, from 0.")
        )


def _path_columns(
    table: Table, by_header: Column | None, free: list[Column], finder: "ImageFinder"
) -> list[Column]:
    """The columns whose values name files; several only if they name different ones."""
    if by_header and by_header.header in table.embedded:
        return [by_header]

    def sample(column: Column) -> list[str]:
        return column.values[:: len(column.values) // _SAMPLE + 1]

    def files(column: Column) -> tuple[str, ...]:
        found = [finder.find(value) for value in sample(column)]
        distinct = {tuple(paths) for paths in found if paths}
        return tuple(map(str, found)) if len(distinct) > len(found) / 2 else ()

    images = [column for column in free if mostly(map(is_named_as_image, sample(column)))]
    if by_header and files(by_header):
        # Row numbers find numbered files by chance.
        rivals = images if all(map(str.isdecimal, sample(by_header))) else []
        return [by_header, *(c for c in rivals if files(c) not in ((), files(by_header)))]
    if embedded := [column for column in free if column.header in table.embedded]:
        return embedded
    by_files = {files(column): column for column in reversed(images or free)}
    by_files.pop((), None)
    return [*reversed(by_files.values())] or ([] if by_header else images[:1])


def _is_one_hot(columns: Sequence[Column]) -> bool:
    """Whether three or more columns have exactly one yes on each row."""
    rows = zip(*(map(yes_or_no, column.values) for column in columns), strict=True)
    return (
        len(columns) > 2 and _is_class_column(columns[0]) and all(r.count(True) == 1 for r in rows)
    )


def _is_class_column(column: Column) -> bool:
    is_answer = (yes_or_no(text) is not None for text in column.values if text)
    return not is_split_question(column.header) and mostly(is_answer)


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
    table: Table,
    lines: list[Line],
    roles: Mapping[str, Column],
    line: str,
    source: Source,
    problems: Problems,
) -> Iterator[Entry]:
    """The rows that are whole, with `image` as the table has it. `line` begins each message."""
    last = max(index for index, name in enumerate(table.header) if name)
    taken = {column.header for column in roles.values()}
    spare = [index for index, name in enumerate(table.header) if name not in taken]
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
        elif not image:
            problems.error("Rows without an image", shown, "Fill them in or delete them.")
        elif not label and source.classes:
            problems.warn(Finding("rows_without_class"), shown)
        elif not label:
            problems.error("Rows without a label", shown, LABEL_OR_LEAVE)
        elif split and not (split_named(split) or source.ignores_splits):
            case = f'{line} {number}: "{split}"'
            problems.error("Unknown splits", case, NAME_THE_SPLITS)
        else:
            group, domain = (plain_number(values.get(role, "")) for role in ("group", "domain"))
            group = "" if group in UNKNOWN_GROUPS else group
            label, split = plain_number(label), split_named(split)
            others = tuple(field_at(fields, index) for index in spare)
            yield Entry("", image, label, split, group, domain, line=number, spare=others)


def _check_blanks(entries: list[Entry], source: Source, problems: Problems) -> None:
    # A table may mark only its held-out rows. Beside `train`, a blank is an oversight.
    has_train = any(entry.split == "train" for entry in entries) and not source.ignores_splits
    has_domains = any(entry.domain for entry in entries)
    has_groups = any(entry.group for entry in entries) and not source.group_pattern
    for entry in entries:
        if has_groups and not entry.group:
            fix = "Fill them in, also where they are merged. An unknown one needs an id of its own."
            problems.error("Rows without a group", entry.place, fix)
        if has_train and not entry.split:
            problems.error("Rows without a split", entry.place, NAME_THE_SPLITS)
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
