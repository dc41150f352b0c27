"""From a user's source to its listing: the right reader, then what all readers share."""

import atexit
import itertools
import os
import re
import shutil
import tempfile
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from frozencal.data.columns import mostly
from frozencal.data.image_folders import read_image_folder
from frozencal.data.label_tables import read_label_tables
from frozencal.data.labels import settle_labels
from frozencal.data.masks import drop_named_masks
from frozencal.data.more_labels import add_more_labels
from frozencal.data.names import folded, natural_order, readable_name, split_named, split_words
from frozencal.data.source import Entry, Listing, Problems, Source
from frozencal.errors import InputError, did_you_mean, some
from frozencal.files import PathLike
from frozencal.findings import Finding


def read_source(source: Source, store_dir: Path | None = None) -> Listing:
    """List a source. Images that are no files of their own are written to `store_dir`."""
    if source.embedded:
        from frozencal.data.catalogue.digits import read_digits

        listing = read_digits(source, store_dir or Path())
    elif source.feature_source:
        from frozencal.data.feature_files import read_feature_rows

        listing = read_feature_rows(source)
    elif source.folder:
        listing = read_image_folder(source, store_dir)
    else:
        listing = read_label_tables(source, [*source.tables.items()], store_dir)
    if not (source.embedded or source.feature_source):
        listing.entries.sort()  # the order of a table's rows means nothing
    for field in ("group", "domain") if listing.classes else ("label", "group", "domain"):
        listing.entries = _one_spelling(listing.entries, field, listing.problems)
    if listing.feature_file is None or listing.feature_file.has_ids:
        drop_named_masks(listing, source)
        _splits_from_paths(listing, source)
    if source.more_labels:
        add_more_labels(listing, source)
    if not listing.classes:
        settle_labels(listing, source)
    if source.predictions:
        _keep_scored_rows(listing, source)
    if source.exclude:
        listing.problems.warn(
            Finding("excluded", patterns=str(source.exclude), files=listing.excluded)
        )
    if pattern := source.group_pattern:
        listing.entries = grouped_by_pattern(listing.entries, pattern, listing.problems)
    _settle_splits(listing, source)
    listing.entries = _unique_ids(listing.entries)
    _settle_classes(listing, source)
    _check_domains(listing, source)
    return listing


def grouped_by_pattern(entries: list[Entry], pattern: str, problems: Problems) -> list[Entry]:
    """Search each file name, or else its path if the pattern means the same in both."""
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError(
            f"`group_pattern` {pattern} is not a regular expression ({error}). "
            "To take p12 from p12_left.jpg, write '^([^_]+)_'."
        ) from error

    def group_in(text: str) -> str:
        match = compiled.search(text)
        return "/".join(filter(None, match.groups() or [match[0]])) if match else ""

    groups = [group_in(entry.id.rpartition("/")[2]) for entry in entries]
    if not all(groups):
        by_path = [group_in(entry.id) for entry in entries]
        if all(by_name in ("", group) for by_name, group in zip(groups, by_path, strict=True)):
            groups = by_path
    for entry, group in zip(entries, groups, strict=True):
        if not group:
            kind = f"Paths that `group_pattern` {pattern} does not match"
            problems.error(kind, entry.place, "Mend the pattern or the names.")
    return [entry._replace(group=group) for entry, group in zip(entries, groups, strict=True)]


def _settle_splits(listing: Listing, source: Source) -> None:
    """Forget the given splits on request, and make all of a dataset that is only scored a test."""
    entries = listing.entries
    has_test = any(entry.split == "test" for entry in entries)
    is_all_test = source.test_only
    if is_all_test is None:
        is_all_test = source.is_only_scored and not (has_test or source.resplit)
    if is_all_test or source.resplit:
        listing.entries = [entry._replace(split="test" if is_all_test else "") for entry in entries]


def _splits_from_paths(listing: Listing, source: Source) -> None:
    """Unless splits are given, `Test/61.png`, `seg_test/61.png` or `test_61.png` gives them."""
    entries = listing.entries
    if source.ignores_splits or any(entry.split for entry in entries):
        return
    levels = zip(*(f.split("/") for f in {e.id.rpartition("/")[0] for e in entries}), strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    by_folder, by_word = [], []
    for entry in entries:
        *folders, name = entry.id.split("/")
        label = folded(entry.label)  # which may be `train`
        folders = [folder for folder in folders[shared:] if folded(folder) != label]
        by_folder.append(next(filter(None, map(split_named, folders)), ""))
        words = sorted(split_words("/".join([*folders, name])), key=label.__contains__)
        by_word.append((split_named(words[0]) or "test") if words else "")
    # A word that marks one class alone is that class's name.
    classes = Counter(
        split for split, _ in {*zip(by_word, (e.label for e in entries), strict=True)}
    )
    if {"val", "test"} & set(by_folder) and len(set(by_folder)) > 1:
        splits = by_folder
    elif mostly(by_word) and classes["train"] > 1 and max(classes["val"], classes["test"]) > 1:
        splits = by_word
    else:
        return
    listing.problems.warn(Finding("splits_from_paths"))
    listing.entries = [e._replace(split=s) for e, s in zip(entries, splits, strict=True)]
    for entry in listing.entries if "train" in splits else []:
        if not entry.split:
            fix = "Leave them out with `exclude`, or set `resplit: true` to have the splits made."
            listing.problems.error("Paths that name no split, as the others do", entry.place, fix)


def _keep_scored_rows(listing: Listing, source: Source) -> None:
    """Predictions on training rows say nothing of calibration. A lone split is divided anew."""
    scored = [entry for entry in listing.entries if entry.split != "train"]
    if len(scored) < len(listing.entries):
        left_out = len(listing.entries) - len(scored)
        listing.problems.warn(Finding("training_predictions_unused", rows=left_out))
    if len({entry.split for entry in scored}) == 1 and not source.is_only_scored:
        scored = [entry._replace(split="") for entry in scored] if scored[0].split else scored
    listing.entries = scored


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


@dataclass(frozen=True)
class Labelled:
    paths: list[str]
    labels: list[str]
    groups: list[str]  # "" where there is none
    domains: list[str]
    warnings: list[Finding]


def list_labelled(path: PathLike, **keys: Any) -> Labelled:
    """Every image of a folder or table, whatever its split. `keys` are those of a dataset."""
    place: dict[str, Any] = {"table" if os.path.isfile(path) else "folder": str(path)}
    given = {key: value for key, value in keys.items() if value is not None}
    scratch = tempfile.mkdtemp(prefix="frozencal-")  # for the images inside a table
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    if not isinstance(given.get("classes", ""), str):
        given["classes"] = list(map(str, given["classes"]))
    listing = read_source(Source(test_only=True, **place, **given), Path(scratch))
    listing.problems.stop_if_any()
    return Labelled(
        paths=[entry.image for entry in listing.entries],
        labels=[entry.label for entry in listing.entries],
        groups=[entry.group for entry in listing.entries],
        domains=[entry.domain for entry in listing.entries],
        warnings=listing.problems.warnings,
    )
