"""Which labels are classes. One that marks a missing label, or holds several tags, is none."""

import re
from collections.abc import Collection, Iterator

from frozencal.data.names import folded, natural_order
from frozencal.data.source import Listing, Problems, Source
from frozencal.errors import did_you_mean
from frozencal.findings import Finding

LABEL_OR_LEAVE = "Fill them in or delete them, or list the real `classes` to leave them out."

_MISSING = {"?", "nan", "<na>", "n/a", "unlabeled", "unlabelled"}
_PERHAPS_MISSING = {"na", "null", "-", "tbd", "todo", "-1", "-9", "-99", "-100", "-999"}
_MISSING_AMONG_NUMBERS = {"none", "unknown"}
_NUMBER = re.compile(r"-?\d*[.,]?\d+(e[+-]?\d+)?")
_SURE_TAGS = re.compile(r"\w.*[|;].*\w|^[\[({].*,.*[\])}]$")
_JOINERS = re.compile(r"\s*[,+&/]\s*")
_AS_WRITTEN = "If they are classes, set `classes: all`."


def is_missing(label: str, source: Source) -> bool:
    is_wanted = label in (*source.listed_classes, *source.known_classes)
    return _as_mark(label) in _MISSING and not is_wanted


def _as_mark(label: str) -> str:
    """`???` is `?`, and `N.A.` is `na`."""
    return re.sub(r"(?<=[?-])[?-]+$|(?<=[a-z])\.", "", folded(label))


def settle_labels(listing: Listing, source: Source) -> None:
    """Leave out the rows that have no class, and stop at labels that may be none."""
    problems, labels = listing.problems, {entry.label for entry in listing.entries}
    class_of = {label: label for label in labels if not is_missing(label, source)}
    if listed := source.listed_classes:
        by_spelling = {folded(name): name for name in listed} | {name: name for name in listed}
        class_of = {n: by_spelling.get(n) or by_spelling.get(folded(n), "") for n in labels}
        listing.classes = list(listed)
        check_listed(listed, {class_of[label] or label for label in labels}, problems)
    elif not source.classes:
        is_from_file = not listing.has_class_folders  # no folder is named `-1` by accident
        for kind, label, fix in _doubts(sorted(class_of, key=natural_order), is_from_file):
            if label not in source.known_classes:
                problems.error(kind, f'"{label}"', f"{fix} {_AS_WRITTEN}")
    if any(class_of.get(label) != label for label in labels):
        for entry in (entry for entry in listing.entries if not class_of.get(entry.label)):
            problems.warn(Finding("rows_without_class"), f'{entry.place}: "{entry.label}"')
        kept = (entry for entry in listing.entries if class_of.get(entry.label))
        listing.entries = [entry._replace(label=class_of[entry.label]) for entry in kept]


def check_listed(listed: Collection[str], labels: Collection[str], problems: Problems) -> None:
    """A slip in `classes` would leave a whole class out."""
    unlisted = set(labels) - set(listed)
    for name in (name for name in listed if name not in labels and unlisted):
        fix = "Correct the list, and quote ids such as '007'."
        case = f'"{name}"{did_you_mean(name, unlisted)}'
        problems.error("Names in `classes` that no row has", case, fix)


def _doubts(labels: list[str], is_from_file: bool) -> Iterator[tuple[str, str, str]]:
    """Each as its kind, the label and the fix."""
    tagged = _tag_lists(labels)
    for label in tagged:
        fix = "frozencal takes one class an image, not multi-label data."
        yield "Labels that hold several tags", label, fix
    if not is_from_file:
        return
    words = [label for label in labels if not _NUMBER.fullmatch(label)]
    marks = _PERHAPS_MISSING | (
        _MISSING_AMONG_NUMBERS if len(words) == 1 < len(labels) - 1 else set()
    )
    if set(labels) == {"-1", "1"} or {"+", "-2"} & set(labels):  # signs, or a scale
        marks -= {"-", "-1"}
    unsure = [label for label in labels if _as_mark(label) in marks]
    others = [label for label in labels if label not in unsure]
    shown = ", ".join([*map(repr, others[:12]), *["..."] * (len(others) > 12)])
    for label in unsure:
        fix = f"To leave those rows out, list the classes: `classes: [{shown}]`."
        yield 'Labels that may mean "no label"', label, fix
    for label in others if set(words) <= set(unsure) else []:
        if not float(label.replace(",", ".")).is_integer():
            fix = "frozencal takes classes, not measurements or soft labels."
            yield "Labels that are fractions", label, fix


def _tag_lists(labels: Collection[str]) -> list[str]:
    """`a|b` surely holds tags. `a b` or `a+b` does if the labels are built from a few words."""
    known = set(labels)
    found = {
        label
        for label in labels
        if _SURE_TAGS.search(label)
        or (len(parts := _JOINERS.split(label)) > 1 and known.issuperset(parts))
    }
    words = {label: frozenset(re.split(r"[\s,+&/]+", label)) for label in labels}
    sets = set(words.values())
    # `ski mask` may be a class beside `ski` and `mask`, but seldom many such.
    composed = {label for label in labels if len(words[label]) > 1 and words[label] <= known}
    if len(composed) >= len(labels) / 10:
        found |= composed
    if len(sets) > 1.1 * len(frozenset().union(*sets)):  # `red fig` and `red pear` extend no label
        found |= {label for label, own in words.items() if any(own - {w} in sets for w in own)}
    return [label for label in labels if label in found]
