"""Images that were labelled later, such as those that `frozencal suggest` chose.

They were picked for being hard, so they would make an unfair test. They only train, and the other
images keep their splits: a model is then tested on what the one before it was.
"""

from frozencal.data.label_tables import read_label_tables
from frozencal.data.labels import is_missing
from frozencal.data.names import folded
from frozencal.data.source import Entry, Listing, Problems, Source
from frozencal.errors import InputError, did_you_mean


def add_more_labels(listing: Listing, source: Source) -> None:
    """Add the rows of the tables in `more_labels` that have a label."""
    if not (source.folder or source.table):
        raise InputError("more_labels is for a dataset of images. Add the rows to its own file.")
    problems, own = listing.problems, list(listing.entries)
    for number, path in enumerate(source.more_labels):
        plain = Source(
            table=path,
            encoding=source.encoding,
            unreadable=source.unreadable,
            group_pattern=source.group_pattern,
            classes="all",  # a row may be left blank
            resplit=True,
        )
        table = read_label_tables(plain, [("", path)])
        for (kind, fix), cases in table.problems.errors.items():
            problems.errors[f"{kind}, in {path}", fix] += cases
        for finding in table.problems.warnings:
            if finding.code != "rows_without_class":
                problems.warn(finding)
        if not (table.entries or table.problems.errors):
            problems.error("A table without labels", path, "Fill in its `label` column.")
        rows = _spelt_as(own, table.entries)
        _check_fit(rows, path, own, source, problems)
        listing.files[f"more labels {number}"] = path
        listing.consulted += table.consulted
        listing.entries += sorted(
            entry._replace(split="train", spare=(), is_added=True) for entry in rows
        )


def _spelt_as(own: list[Entry], rows: list[Entry]) -> list[Entry]:
    """`Cat` is the dataset's `cat`."""
    for column in ("label", "group", "domain"):
        values = sorted({getattr(entry, column) for entry in own})
        usual = {folded(value): value for value in values} | {value: value for value in values}
        written = [getattr(row, column) for row in rows]
        rows = [
            row._replace(**{column: usual.get(value) or usual.get(folded(value), value)})
            for row, value in zip(rows, written, strict=True)
        ]
    return rows


def _check_fit(
    rows: list[Entry], path: str, own: list[Entry], source: Source, problems: Problems
) -> None:
    """A slip of the keyboard must not become a class, nor a patient be on both sides of a split."""
    classes = {entry.label for entry in own}
    needed = [
        column
        for column in ("group", "domain")
        if any(getattr(entry, column) for entry in own)
        and not (column == "group" and source.group_pattern)
    ]
    for entry in rows:
        place, label = f"{path}, line {entry.line}", entry.label
        if not (label in classes or source.classes or is_missing(label, source)):
            case = f'{place}: "{label}"{did_you_mean(label, sorted(classes))}'
            fix = "Correct them. If they are new classes, set `classes: all`."
            problems.error("Added labels that are none of the classes", case, fix)
        for column in (column for column in needed if not getattr(entry, column)):
            fix = f"The other images have one, so add a `{column}` column."
            problems.error(f"Added rows without a {column}", place, fix)
