"""From a user's source to its listing: the right reader, then what all readers share."""

import unicodedata
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from frozencal.data.listing import Entry, Listing
from frozencal.data.names import folded, natural_order, readable_name, split_named
from frozencal.data.own.groups import group_copies, grouped_by_pattern
from frozencal.data.own.image_folders import read_image_folder
from frozencal.data.own.label_tables import read_label_tables
from frozencal.data.own.suspicions import (
    note_masks,
    note_odd_labels,
    note_splits_in_names,
    note_ungrouped_people,
)
from frozencal.data.problems import Problems
from frozencal.data.source import Source
from frozencal.errors import did_you_mean, some
from frozencal.findings import Finding


def read_source(source: Source, store_dir: Path = Path()) -> Listing:
    """List a source. Only an embedded one writes anything, to `store_dir`."""
    if source.embedded:
        from frozencal.data.catalogue.embedded import read_digits

        listing = read_digits(source, store_dir)
    elif source.feature_source:
        from frozencal.data.own.feature_rows import read_feature_rows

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
