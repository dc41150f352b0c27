"""Warnings of what was read as written, but is seldom meant that way."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from frozencal.data.listing import Entry
from frozencal.data.names import folded, split_named
from frozencal.data.problems import Problems
from frozencal.findings import Finding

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
            problems.warn(Finding("labels_differ_in_case"), label)
        if folded(label) in _NO_LABEL and known != {"-1", "1"}:
            problems.warn(Finding("labels_mean_no_label"), label)
        elif _joins_labels(label, known):
            problems.warn(Finding("labels_joined"), label)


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
        problems.warn(Finding("masks", word=word), *masks)


def note_ungrouped_people(entries: Sequence[Entry], problems: Problems) -> None:
    found = [match for entry in entries if (match := _PERSON.search(entry.id))]
    if len(found) > len(entries) / 2 and 1 < len({match[0] for match in found}) < len(found):
        pattern = rf"({found[0][1]}{found[0][2]}\d+)"
        problems.warn(Finding("ungrouped_people", path=found[0].string, pattern=pattern))


def note_splits_in_names(entries: Sequence[Entry], problems: Problems) -> None:
    """Point out `train_1.jpg` beside `test_1.jpg`, unless they are named after their classes."""
    examples = {}
    for entry in entries:
        name = entry.id.rpartition("/")[2]
        word = next(_LETTERS.finditer(name))[0]
        if split_named(word) and folded(word) != folded(entry.label):
            examples[split_named(word)] = name
    if len(examples) > 1:
        problems.warn(Finding("names_like_splits", names=sorted(examples.values())))


def note_guessed_encoding(
    path: str, encoding: str, labels: Collection[str], problems: Problems
) -> None:
    if encoding:
        odd_first = sorted(labels, key=lambda label: (label.isascii(), label))
        problems.warn(Finding("encoding_guessed", path=path, encoding=encoding, labels=odd_first))
