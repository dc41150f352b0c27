"""From a user's source to its listing: the right reader, then what all readers share."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from frozencal.data.groups import group_copies, grouped_by_pattern
from frozencal.data.image_folders import read_image_folder
from frozencal.data.label_tables import read_label_tables
from frozencal.data.names import folded, natural_order, readable_name, split_named
from frozencal.data.source import Entry, Listing, Problems, Source
from frozencal.errors import did_you_mean, some
from frozencal.files import PathLike
from frozencal.findings import Finding


def read_source(source: Source, store_dir: Path = Path()) -> Listing:
    """List a source. Only an embedded one writes anything, to `store_dir`."""
    if source.embedded:
        from frozencal.data.catalogue.digits import read_digits

        listing = read_digits(source, store_dir)
    elif source.feature_source:
        from frozencal.data.feature_files import read_feature_rows

        listing = read_feature_rows(source)
    else:
        listing = _read_images(source)
    if source.exclude:
        listing.problems.warn(
            Finding("excluded", patterns=str(source.exclude), files=listing.excluded)
        )
    _settle_groups(listing, source)
    _settle_splits(listing, source)
    listing.entries = _unique_ids(listing.entries)
    _settle_classes(listing, source)
    _check_domains(listing, source)
    return listing


def _read_images(source: Source) -> Listing:
    listing = (
        read_image_folder(source) if source.folder else read_label_tables(source, source.tables)
    )
    listing.entries.sort()  # the order of a table's rows means nothing
    for field in ("label", "group", "domain"):
        listing.entries = _one_spelling(listing.entries, field, listing.problems)
    note_masks(listing.entries, listing.problems)
    return listing


def _settle_groups(listing: Listing, source: Source) -> None:
    has_names = listing.feature_file is None or listing.feature_file.has_ids
    if source.group_pattern:
        listing.entries = grouped_by_pattern(
            listing.entries, source.group_pattern, listing.problems
        )
    elif has_names and not any(entry.group for entry in listing.entries):
        group_copies(listing)
        note_ungrouped_people(listing.entries, listing.problems)


def _settle_splits(listing: Listing, source: Source) -> None:
    """Forget the given splits on request, and make all of a dataset that is only scored a test."""
    entries = listing.entries
    has_test = any(entry.split == "test" for entry in entries)
    is_all_test = source.test_only
    if is_all_test is None and source.is_only_scored and not (has_test or source.resplit):
        is_all_test = True
        if not all("test" in map(split_named, entry.id.split("/")[:-1]) for entry in entries):
            listing.problems.warn(Finding("all_scored"))
    if is_all_test or source.resplit:
        listing.entries = [entry._replace(split="test" if is_all_test else "") for entry in entries]
    elif not any(entry.split for entry in entries):
        note_splits_in_names(entries, listing.problems)


def _one_spelling(entries: list[Entry], field: str, problems: Problems) -> list[Entry]:
    """Merge `Cat` and `cat`, under the spelling most used outside test. `A` and `a` stay apart."""
    uses: dict[str, Counter[str]] = defaultdict(Counter)
    for (value, split), count in Counter((getattr(e, field), e.split) for e in entries).items():
        key = folded(value) if len(folded(value)) > 1 else unicodedata.normalize("NFC", value)
        uses[" ".join(key.split())][value] += count * (split != "test")
    chosen: dict[str, Any] = {}
    for _, spellings in sorted(uses.items()):
        best = unicodedata.normalize("NFC", max(sorted(spellings), key=spellings.__getitem__))
        chosen |= {spelling: best for spelling in spellings if spelling != best}
        if len(spellings) > 1:
            problems.warn(Finding("spellings_merged", column=field), " = ".join(sorted(spellings)))
    if not chosen:
        return entries
    return [
        entry._replace(**{field: chosen[value]})
        if (value := getattr(entry, field)) in chosen
        else entry
        for entry in entries
    ]


def _unique_ids(entries: list[Entry]) -> list[Entry]:
    if len({entry.id for entry in entries}) == len(entries):
        return entries
    seen: Counter[str] = Counter()
    unique = []
    for entry in entries:
        seen[entry.id] += 1
        is_first = seen[entry.id] == 1
        unique.append(entry if is_first else entry._replace(id=f"{entry.id}#{seen[entry.id]}"))
    return unique


def _settle_classes(listing: Listing, source: Source) -> None:
    problems = listing.problems
    labels = sorted({entry.label for entry in listing.entries}, key=natural_order)
    listing.classes = listing.classes or labels
    if len(labels) < (2 if source.needs_training_rows else 1) and not problems.errors:
        case = f"found {some(labels) or 'none'}"
        problems.error("Too few classes", case, "A classifier needs two or more.")
    note_odd_labels(listing.classes, problems)
    given = dict(source.names)
    for name in sorted(given.keys() - set(listing.classes)):
        case = f'"{name}"{did_you_mean(name, listing.classes)}'
        problems.error("Keys of `names` that are no class", case, "Quote ids such as '007'.")
    listing.names = {name: readable_name(name) for name in listing.classes} | listing.names | given


def _check_domains(listing: Listing, source: Source) -> None:
    domains = sorted({entry.domain for entry in listing.entries} - {""})
    fix = "Set `domain_folders: true`, or add a `domain` column."
    for name in source.train_domains:
        if name not in domains:
            listing.problems.error(
                "Unknown `train_domains`",
                f'"{name}"{did_you_mean(name, domains)}',
                f"The domains are {some(domains)}." if domains else fix,
            )


# Warnings of what was read as written, but is seldom meant that way.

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


@dataclass(frozen=True)
class Labelled:
    paths: list[str]
    labels: list[str]
    groups: list[str]  # "" where there is none
    warnings: list[Finding]


def list_labelled(path: PathLike, **keys: Any) -> Labelled:
    """Every image of a folder or table, whatever its split. `keys` are those of a dataset."""
    place: dict[str, Any] = {"table" if os.path.isfile(path) else "folder": str(path)}
    given = {key: value for key, value in keys.items() if value is not None}
    listing = read_source(Source(test_only=True, **place, **given))
    listing.problems.stop_if_any()
    return Labelled(
        paths=[entry.image for entry in listing.entries],
        labels=[entry.label for entry in listing.entries],
        groups=[entry.group for entry in listing.entries],
        warnings=listing.problems.warnings,
    )
