"""Splits that only the paths in a table or a feature file give."""

import itertools

from frozencal.data.listing import Entry
from frozencal.data.names import folded, looks_like_a_split, split_named
from frozencal.data.problems import Problems
from frozencal.errors import some
from frozencal.findings import Finding

Place = tuple[str, str]  # an example's folder, and its label


def split_by_folders(entries: list[Entry], problems: Problems) -> list[Entry]:
    """Unless splits are given, `Train/3/1.png` and `Test/61.png` give them, as with `folder:`."""
    if any(entry.split for entry in entries):
        return entries
    places = [(entry.id.rpartition("/")[0], entry.label) for entry in entries]
    folders = _telling_folders(set(places))
    splits = {place: next(filter(None, map(split_named, folders[place])), "") for place in folders}
    if set(splits.values()) & {"val", "test"} and len(set(splits.values())) > 1:
        problems.warn(Finding("splits_from_folders"))
        return [e._replace(split=splits[place]) for e, place in zip(entries, places, strict=True)]
    alike = sorted(set(filter(looks_like_a_split, itertools.chain(*folders.values()))))
    if len(alike) > 1:
        problems.warn(Finding("folders_like_splits"), some(alike))
    return entries


def _telling_folders(places: set[Place]) -> dict[Place, list[str]]:
    """Without the outer folders that all share, and the class's own, which may be `train`."""
    levels = zip(*(folder.split("/") for folder, _ in places), strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    return {
        (folder, label): [
            name for name in folder.split("/")[shared:] if folded(name) != folded(label)
        ]
        for folder, label in places
    }
