"""Warnings of what was read as written, but is seldom meant that way."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from frozencal.data.listing import Entry
from frozencal.data.names import folded, split_named
from frozencal.data.problems import Problems, some

_NO_LABEL = {"-1", "-100", "-999", "?", "nan", "null", "n/a", "unlabeled", "unlabelled"}
_JOINERS = re.compile(r"\s*[|;,+&/]\s*")
_MASK_WORDS = (
    "masks?|seg|segmentations?|segmented|gt|ground_?truth|labels?|anno(?:tations?)?|superpixels"
)
# The last or first word of a file's name, or a folder whose name ends in such a word.
_MASK = re.compile(
    rf"[_. -](?:{_MASK_WORDS})(?:[_-]?\d+)?$|(?<![^/])(?:{_MASK_WORDS})[_-](?=[^/]*$)"
    rf"|(?<![^/])(?:[^/]*[_ -])?(?:{_MASK_WORDS})/",
    re.I,
)
_IMAGE_WORD = re.compile(r"[_. -](?:image|img|raw|rgb|sat)$|^(?:image|img)[_-]", re.I)
_LETTERS = re.compile("[A-Za-z]*")
_PERSON = re.compile(r"(?<![a-z])(patient|subject|participant|sub)([_ -]?)\d+", re.I)


def note_odd_labels(labels: Collection[str], problems: Problems) -> None:
    known, spellings = set(labels), Counter(map(folded, labels))
    for label in labels:
        if len(label) > 1 and spellings[folded(label)] > 1:
            problems.warn("Labels that differ only in letter case, each taken as a class", label)
        if folded(label) in _NO_LABEL and known != {"-1", "1"}:
            kind = 'Labels that look like "no label" or "uncertain", each taken as a class'
            problems.warn(kind, label, "Remove those rows unless that is meant.")
        elif _joins_labels(label, known):
            kind = "Labels that look like several labels joined, each taken as a class of its own"
            problems.warn(kind, label, "frozencal takes one class an image, not multi-label data.")


def _joins_labels(label: str, known: set[str]) -> bool:
    parts = [part.strip("[]()'\" ") for part in _JOINERS.split(label) if part]
    parts = parts if len(parts) > 1 else label.split()
    return len(parts) > 1 and ("|" in label or known.issuperset(parts))


def note_masks(entries: Sequence[Entry], problems: Problems) -> None:
    """Point out images that are named as another image is, but for a word such as `mask`."""
    # A class may be called `mask`, unless another is called `images`.
    labels = {folded(entry.label) for entry in entries}
    classes = set() if labels & {"image", "images", "img", "imgs"} else labels
    stems = [entry.id.rpartition(".")[0] or entry.id for entry in entries]
    marks = ((stem, _MASK.search(stem)) for stem in stems)
    marked = {stem: m for stem, m in marks if m and folded(m[0]).rstrip("/") not in classes}
    others = {stem.rpartition("/")[2] for stem in stems if stem not in marked} if marked else set()
    others |= {_IMAGE_WORD.sub("", name) for name in others}
    masks = [stem for stem in marked if _MASK.sub("", stem).rpartition("/")[2] in others]
    if masks:
        word = re.sub(r"[_-]?\d+$", "", marked[masks[0]][0])
        advice = f"They are used as images. To leave them out, set `exclude: '{word}'`."
        for stem in masks:
            problems.warn("Files that look like masks of other images", stem, advice)


def note_ungrouped_people(entries: Sequence[Entry], problems: Problems) -> None:
    found = [match for entry in entries if (match := _PERSON.search(entry.id))]
    if len(found) > len(entries) / 2 and 1 < len({match[0] for match in found}) < len(found):
        problems.note(
            f"Paths such as {found[0].string} name a person, but no groups are given, so one "
            "person's images can be in both train and test. To prevent that, set "
            f"`group_pattern: '({found[0][1]}{found[0][2]}\\d+)'`."
        )


def note_splits_in_names(entries: Sequence[Entry], problems: Problems) -> None:
    """Point out `train_1.jpg` beside `test_1.jpg`, unless they are named after their classes."""
    examples = {}
    for entry in entries:
        name = entry.id.rpartition("/")[2]
        word = next(_LETTERS.finditer(name))[0]
        if split_named(word) and folded(word) != folded(entry.label):
            examples[split_named(word)] = name
    if len(examples) > 1:
        problems.note(
            f"Names such as {some(sorted(examples.values()))} look like splits, but none are "
            "given, so they are mixed. To keep them apart, use split folders or a `split` column."
        )


def note_guessed_encoding(
    path: str, encoding: str, labels: Collection[str], problems: Problems
) -> None:
    if encoding:
        shown = some(sorted(labels, key=lambda label: (label.isascii(), label)))
        problems.note(
            f"{path} is not UTF-8 and was read as {encoding}, which gives the labels {shown}. "
            "If they look wrong, save the file as UTF-8, or set `encoding`, such as cp1250 for "
            "Central European languages."
        )
