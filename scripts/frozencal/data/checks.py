"""The data check: unreadable examples, leaks between splits, and classes too small to score."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from frozencal.data.hashes import hash_features, hash_images
from frozencal.data.listing import Entry, Listing, Source, skips_unreadable
from frozencal.data.problems import UNREADABLE, Problems, some
from frozencal.errors import did_you_mean

TINY_CLASS = 10  # examples
STRONG_IMBALANCE = 5  # the largest class over the smallest

_PRECEDENCE = {"train": 0, "": 0, "val": 1, "test": 2}


def to_frame(listing: Listing) -> pd.DataFrame:
    """A manifest's rows, and each one's `place` for messages."""
    rows = pd.DataFrame(listing.entries, columns=Entry._fields).drop(columns="line")
    index = {name: label for label, name in enumerate(listing.classes)}
    return rows.assign(
        label=[index[entry.label] for entry in listing.entries],
        place=[entry.place for entry in listing.entries],
    )


def check_rows(
    rows: pd.DataFrame, classes: Sequence[str], source: Source, problems: Problems, threads: int = 1
) -> pd.DataFrame:
    """Hash the rows, note what is wrong, and return those that stay."""
    is_catalogued = "layout" in source
    if "features" in source:
        kind = "Rows of features that are not finite"
        hashed = hash_features(rows, str(source["features"]))
    else:
        kind = UNREADABLE
        hashed = hash_images(rows, decode=not is_catalogued, threads=threads)
    for place, (digest, fault) in zip(rows["place"].tolist(), hashed, strict=True):
        if not digest:
            problems.unreadable(f"{place}: {fault}", skips_unreadable(source), kind)
        elif fault:
            problems.warn(fault, place)
    rows = rows.assign(hash=[digest for digest, _ in hashed])
    rows = rows[rows["hash"] != ""]

    if source.get("train_domains"):
        is_shifted = ~rows["domain"].isin([str(name) for name in source["train_domains"]])
        rows = rows.assign(split=rows["split"].mask(is_shifted, "test"))
    # Published datasets are used as published, and equal features need not be one image.
    default = "stop" if "folder" in source or "table" in source else "keep"
    rows = _check_copies(rows, classes, source.get("duplicates") or default, problems)
    _check_groups(rows, problems, stop=not is_catalogued)
    return rows


def _check_copies(
    rows: pd.DataFrame, classes: Sequence[str], policy: str, problems: Problems
) -> pd.DataFrame:
    copies_of = defaultdict(list)
    for row in rows[rows["hash"].duplicated(keep=False)].itertuples():
        copies_of[row.hash].append(row)
    dropped = []
    for copies in copies_of.values():
        faults = {}
        if len({_PRECEDENCE[copy.split] for copy in copies}) > 1:
            cases = [f"{copy.place} in {copy.split or 'train'}" for copy in copies]
            faults["The same image in two splits"] = some(cases, " = ")
        if len({copy.label for copy in copies}) > 1:
            cases = [f"{copy.place} as {classes[copy.label]}" for copy in copies]
            faults["The same image under two labels"] = some(cases, " = ")
        if policy == "drop":
            # The earliest split decides, so that no test label can remove a training row.
            first = min(copies, key=lambda copy: _PRECEDENCE[copy.split])
            is_agreed = all(c.label == first.label for c in copies if c.split == first.split)
            dropped += [copy for copy in copies if copy is not first or not is_agreed]
        elif not faults:
            kind = "Copies of one image, kept together in one split"
            problems.warn(kind, some([copy.id for copy in copies], " = "))
        for kind, case in faults.items():
            if policy == "stop":
                fix = "Remove the extra copies, or set `duplicates: drop` or `keep`."
                problems.error(kind, case, fix)
            elif policy == "keep":
                problems.warn(f"{kind}, kept", case)
    for copy in dropped:
        problems.warn("Dropped as copies of another image", copy.id)
    return rows.drop(index=[copy.Index for copy in dropped])


def _check_groups(rows: pd.DataFrame, problems: Problems, *, stop: bool) -> None:
    firsts = rows[rows["group"] != ""].replace({"split": {"": "train"}})
    firsts = firsts.drop_duplicates(["group", "split"])
    for group, members in firsts[firsts["group"].duplicated(keep=False)].groupby("group"):
        case = f"{group}: " + ", ".join(members["place"] + " in " + members["split"])
        if stop:
            fix = "Move each group into one split, or give no splits and have them made."
            problems.error("Groups in two splits", case, fix)
        else:
            problems.warn("Groups in two splits", case)


def check_test_classes(rows: pd.DataFrame, classes: Sequence[str], problems: Problems) -> None:
    trained, tested = (
        {classes[label] for label in rows["label"][rows["split"] == split].unique()}
        for split in ("train", "test")
    )
    if trained and not trained & tested:
        for name in sorted(tested):
            fix = "Name its classes as in train, or move unlabelled images out and use `predict`."
            case = f'"{name}"{did_you_mean(name, trained)}'
            problems.error("A test set with no class that train has", case, fix)


def note_class_sizes(rows: pd.DataFrame, classes: Sequence[str], problems: Problems) -> None:
    """Warn of classes that a split lacks, tiny classes and strong imbalance."""
    total = np.bincount(rows["label"], minlength=len(classes))
    for split, consequence in {
        "train": "they keep their label, but cannot be learned",
        "val": "they play no part in selection",
        "test": "they are not scored",
    }.items():
        labels = rows["label"][rows["split"] == split]
        if len(labels):
            for label in sorted(set(range(len(classes))) - set(labels.unique())):
                problems.warn(f"Classes with no {split} example; {consequence}", classes[label])
    for label in np.flatnonzero((total > 0) & (total < TINY_CLASS)).tolist():
        kind = f"Classes with fewer than {TINY_CLASS} examples, whose scores are mostly noise"
        problems.warn(kind, f"{classes[label]} has {total[label]}")
    largest = int(total.argmax())
    smallest = int(np.where(total > 0, total, total.max()).argmin())
    if total[largest] >= STRONG_IMBALANCE * total[smallest]:
        case = f"{classes[largest]} has {total[largest]}, {classes[smallest]} has {total[smallest]}"
        problems.warn("Strong imbalance; read balanced accuracy, not accuracy", case)
