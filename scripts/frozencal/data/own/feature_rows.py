"""The examples and classes of a file of features or predictions."""

import itertools
from collections import Counter
from collections.abc import Iterator

import numpy as np

from frozencal.data.listing import Entry, Listing
from frozencal.data.names import natural_order, split_named
from frozencal.data.own.feature_files import MEND, FeatureFile, Part, open_feature_file
from frozencal.data.own.folder_splits import split_by_folders
from frozencal.data.own.predictions import check_outputs
from frozencal.data.own.stored_arrays import StoredArray
from frozencal.data.problems import Problems
from frozencal.data.source import Source
from frozencal.errors import InputError, some
from frozencal.findings import Finding


def read_feature_rows(source: Source) -> Listing:
    stored = source.feature_source
    assert stored
    problems = Problems(stored.path)
    file = open_feature_file(stored, problems)
    if source.needs_training_rows and not (source.resplit or file.parts.keys() & {"train", ""}):
        raise InputError(
            f"{stored.path} has no train_x rows. Add them, or name it under shift.test_on alone."
        )
    labels = {split: _texts(part["y"]) for split, part in file.parts.items()}
    files = {"values": stored.path} | ({"labels": stored.labels} if stored.labels else {})
    listing = Listing([], problems, files=files, feature_file=file)
    class_of = _name_classes(file, set().union(*labels.values()) - {""}, listing)

    start = 0
    for split, part in file.parts.items():
        if file.outputs:
            check_outputs(part["x"].name, part["x"].pieces(), file.outputs, problems)
        for row in (row for row, label in enumerate(labels[split]) if not label):
            problems.error("Rows without a label", f"{part['y'].name}[{row}]", MEND)
        classes = [class_of.get(label, "") for label in labels[split]]
        entries = _entries(stored.path, split, part, classes, start, problems)
        listing.entries += [entry for entry in entries if entry.label]
        start += len(classes)
    if source.exclude:
        listing.entries = [entry for entry in listing.entries if not source.excludes(entry.id)]
        listing.excluded = start - len(listing.entries)
    if file.has_ids:
        listing.entries = split_by_folders(listing.entries, problems)
    if file.outputs:
        _keep_scored_rows(listing, source)
    return listing


def _entries(
    path: str, split: str, part: Part, classes: list[str], start: int, problems: Problems
) -> Iterator[Entry]:
    rows = len(classes)
    ids = _texts(part["id"]) if "id" in part else map(str, range(rows))
    groups, domains = (_texts(part[r]) if r in part else [""] * rows for r in ("group", "domain"))
    splits = [split] * rows
    if "split" in part:
        written = _texts(part["split"])
        splits = list(map(split_named, written))
        for text in sorted({text for text in written if text and not split_named(text)}):
            problems.error("Unknown splits", f'"{text}"', "Write train, val or test.")
    names = [f"{split}/{name}".lstrip("/") for name in ids]
    columns = names, [path] * rows, classes, splits, groups, domains, itertools.count(start)
    return map(Entry._make, zip(*columns, itertools.repeat(0), strict=False))


def _keep_scored_rows(listing: Listing, source: Source) -> None:
    """Predictions on training rows say nothing of calibration. A lone split is divided anew."""
    scored = [entry for entry in listing.entries if entry.split != "train"]
    if len(scored) < len(listing.entries):
        left_out = len(listing.entries) - len(scored)
        listing.problems.warn(Finding("training_predictions_unused", rows=left_out))
    if len({entry.split for entry in scored}) == 1 and not source.is_only_scored:
        scored = [entry._replace(split="") for entry in scored] if scored[0].split else scored
    listing.entries = scored


def _texts(array: StoredArray) -> list[str]:
    """Whole numbers lose their `.0`, and NaN is blank."""
    values = array.read().reshape(-1)
    if values.dtype.kind == "f":
        return [str(v).removesuffix(".0") if np.isfinite(v) else "" for v in values.tolist()]
    if values.dtype.kind == "S":
        values = np.char.decode(values, "utf-8", "replace")
    return [str(value).strip() for value in values.tolist()]


def _name_classes(file: FeatureFile, found: set[str], listing: Listing) -> dict[str, str]:
    """Settle the classes, in the order of the head's rows or the outputs' columns.

    Returns the class that each label means.
    """
    problems, head, labels = listing.problems, file.head(), sorted(found, key=natural_order)
    names = _texts(file.shared["classes"]) if "classes" in file.shared else []
    if file.outputs:
        names = _classes_of_columns(names, labels, file.width("x"), problems)
    elif head and not names:
        names = [str(index) for index in range(len(head[0]))]
    elif not names:
        names = labels
        if fractions := [n for n in labels if n.replace(".", "", 1).isdigit() and "." in n]:
            problems.warn(Finding("labels_are_fractions"), some(fractions))
    repeats = Counter(names)
    listing.classes = [f"{n} ({i})" if repeats[n] > 1 else n for i, n in enumerate(names)]
    listing.names = {c: n for c, n in zip(listing.classes, names, strict=True) if c != n}

    # Labels are the classes themselves or positions in them. Where both fit, as with classes
    # "0", "1", "10", "2"..., numbers beside text are positions.
    by_name = {name: name for name in listing.classes}
    by_position = {str(index): name for index, name in enumerate(listing.classes)}
    arrays = next(iter(file.parts.values()))["y"], file.shared.get("classes")
    is_text = [array is not None and array.dtype.kind in "US" for array in arrays]
    readings = [by_position, by_name] if is_text == [False, True] else [by_name, by_position]
    class_of = max(readings, key=lambda known: len(known.keys() & found))
    for label in labels:
        if label not in class_of:
            fix = f"Number them 0 to {len(names) - 1}, or list them all in `classes`, in order."
            problems.error("Labels that are no class", label, fix)
    if head and len(head[0]) != len(names):
        case = f"head_weight has {len(head[0])} rows for {len(names)} classes"
        problems.error("Arrays that do not fit", case, MEND)
    if head and not all(np.isfinite(array).all() for array in head):
        problems.error("Values that are not finite", "head_weight or head_bias", MEND)
    return class_of


def _classes_of_columns(
    given: list[str], labels: list[str], width: int, problems: Problems
) -> list[str]:
    positions = [str(index) for index in range(width)]
    if len(given) == 1 and width == 2:  # a single column is about the second class
        both = positions if set(labels) <= set(positions) else labels
        given = sorted(both, key=given.__contains__) if given[0] in both else []
    if given and len(given) != width:
        problems.error("Arrays that do not fit", f"{len(given)} classes for {width} columns", MEND)
    is_numbered = not given or (given == positions and not set(labels) & set(positions))
    if not is_numbered or set(labels) <= set(positions) or len(labels) != width:
        return given or positions
    names = labels if all(label.lstrip("-").isdigit() for label in labels) else sorted(labels)
    problems.warn(Finding("column_order_guessed", classes=names))
    return names
