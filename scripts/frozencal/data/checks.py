"""The data check: unreadable examples, leaks between splits, and classes too small to score."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from frozencal.data.hashes import hash_features, hash_files, hash_pixels
from frozencal.data.listing import Entry, Listing
from frozencal.data.problems import Problems
from frozencal.data.source import Source
from frozencal.errors import did_you_mean, some
from frozencal.findings import Finding

TINY_CLASS = 10  # examples
STRONG_IMBALANCE = 5  # the largest class over the smallest

_PRECEDENCE = {"train": 0, "": 0, "val": 1, "test": 2}


def to_frame(listing: Listing) -> pd.DataFrame:
    """A manifest's rows, and each one's `place` for messages."""
    rows = pd.DataFrame(listing.entries, columns=Entry._fields)
    has_lines = rows.pop("line").any()
    return rows.assign(
        label=pd.Index(listing.classes).get_indexer(rows["label"]),
        place=[entry.place for entry in listing.entries] if has_lines else rows["id"],
    )


def check_rows(
    rows: pd.DataFrame, listing: Listing, source: Source, threads: int = 1
) -> pd.DataFrame:
    """Hash the rows, note what is wrong, and return those that stay.

    They gain the column `extremes`: the lowest and highest value of a deep image.
    """
    problems, skip = listing.problems, source.skips_unreadable
    if listing.feature_file:
        hashed = hash_features(rows, listing.feature_file)
    elif source.catalogued:
        hashed = hash_files(rows, threads)
    else:
        hashed = hash_pixels(rows, source.bands, threads)
    for place, each in zip(rows["place"].tolist(), hashed, strict=True):
        if not each.hash and listing.feature_file:
            values = listing.feature_file.outputs or "features"
            problems.not_finite(values, f"{place}: {each.cause}", skip)
        elif not each.hash:
            problems.unreadable(f"{place}: {each.cause}", skip)
        elif each.remark:
            problems.warn(each.remark, place)
    rows = rows.assign(
        hash=[each.hash for each in hashed],
        deep_hash=[each.hash if each.is_deep else "" for each in hashed],
        extremes=pd.Series([each.extremes for each in hashed], rows.index, object),
    )
    rows = rows[rows["hash"] != ""]

    if source.train_domains:
        is_shifted = ~rows["domain"].isin(source.train_domains)
        rows = rows.assign(split=rows["split"].mask(is_shifted, "test"))
    # Published datasets are used as published, and equal features need not be one image.
    policy = source.duplicates or ("stop" if source.folder or source.table else "keep")
    rows = _check_copies(rows, listing.classes, policy, problems)
    _check_groups(rows, listing, source)
    return rows


def _check_copies(
    rows: pd.DataFrame, classes: Sequence[str], policy: str, problems: Problems
) -> pd.DataFrame:
    copies_of = defaultdict(list)
    for row in rows[rows["hash"].duplicated(keep=False)].itertuples():
        copies_of[row.hash].append(row)
    dropped = []
    for copies in copies_of.values():
        faults = []  # each as the kind of its error, as a warning, and its cases
        if len({_PRECEDENCE[copy.split] for copy in copies}) > 1:
            cases = [f"{copy.place} in {copy.split or 'train'}" for copy in copies]
            faults.append(("The same image in two splits", Finding("copies_in_two_splits"), cases))
        if len({copy.label for copy in copies}) > 1:
            cases = [f"{copy.place} as {classes[copy.label]}" for copy in copies]
            kind = "The same image under two labels"
            faults.append((kind, Finding("copies_with_two_labels"), cases))
        if policy == "drop":
            # The earliest split decides, so that no test label can remove a training row.
            first = min(copies, key=lambda copy: _PRECEDENCE[copy.split])
            is_agreed = all(c.label == first.label for c in copies if c.split == first.split)
            dropped += [copy for copy in copies if copy is not first or not is_agreed]
        elif not faults:
            problems.warn(Finding("copies_in_one_split"), some([copy.id for copy in copies], " = "))
        for kind, finding, cases in faults:
            case = some(cases, " = ")
            if policy == "stop":
                fix = "Remove the extra copies, or set `duplicates: drop` or `keep`."
                problems.error(kind, case, fix)
            elif policy == "keep":
                problems.warn(finding, case)
    for copy in dropped:
        problems.warn(Finding("copies_dropped"), copy.id)
    return rows.drop(index=[copy.Index for copy in dropped])


def _check_groups(rows: pd.DataFrame, listing: Listing, source: Source) -> None:
    problems = listing.problems
    firsts = rows[rows["group"] != ""].replace({"split": {"": "train"}})
    firsts = firsts.drop_duplicates(["group", "split"])
    for group, members in firsts[firsts["group"].duplicated(keep=False)].groupby("group"):
        case = f"{group}: " + ", ".join(members["place"] + " in " + members["split"])
        if listing.groups_are_copies:
            problems.warn(Finding("augmented_copies_in_two_splits"), case)
        elif source.catalogued:
            problems.warn(Finding("groups_in_two_splits"), case)
        else:
            fix = "Move each group into one split, or set `resplit: true` to have the splits made."
            problems.error("Groups in two splits", case, fix)


def check_scored_classes(rows: pd.DataFrame, classes: Sequence[str], problems: Problems) -> None:
    """Stop at a split that shares no class with train, such as unlabelled `val/images/`."""
    found = {
        split: {classes[label] for label in rows["label"][rows["split"] == split].unique()}
        for split in ("train", "val", "test")
    }
    trained = found.pop("train")
    for split, scored in found.items():
        for name in sorted(scored) if trained and not trained & scored else []:
            fix = "Name its classes as in train, or leave unlabelled images out with `exclude`."
            case = f'"{name}"{did_you_mean(name, trained)}'
            problems.error(f"A {split} set with no class that train has", case, fix)


def note_class_sizes(rows: pd.DataFrame, classes: Sequence[str], problems: Problems) -> None:
    """Warn of classes that a split lacks, tiny classes and strong imbalance."""
    total = np.bincount(rows["label"], minlength=len(classes))
    for split, finding in {
        "train": Finding("classes_not_in_train"),
        "val": Finding("classes_not_in_val"),
        "test": Finding("classes_not_in_test"),
    }.items():
        labels = rows["label"][rows["split"] == split]
        if len(labels):
            for label in sorted(set(range(len(classes))) - set(labels.unique())):
                problems.warn(finding, classes[label])
    for label in np.flatnonzero((total > 0) & (total < TINY_CLASS)).tolist():
        problems.warn(
            Finding("tiny_classes", least=TINY_CLASS), f'"{classes[label]}" has {total[label]}'
        )
    largest = int(total.argmax())
    smallest = int(np.where(total > 0, total, total.max()).argmin())
    if total[largest] >= STRONG_IMBALANCE * total[smallest]:
        problems.warn(
            Finding(
                "imbalance",
                largest=classes[largest],
                most=total[largest],
                smallest=classes[smallest],
                fewest=total[smallest],
            )
        )
