"""From a user's source to its listing: the right reader, then what all readers share."""

import re
import unicodedata
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from frozencal.data.listing import Entry, Listing, Source
from frozencal.data.names import folded, natural_order, readable_name
from frozencal.data.problems import Problems, some
from frozencal.errors import InputError, did_you_mean
from frozencal.storage.freshness import require_unchanged


def read_source(source: Source, store_dir: Path = Path()) -> Listing:
    """List a source. Only an embedded one writes anything, to `store_dir`."""
    if "embedded" in source:
        from frozencal.data.catalogue.embedded import read_digits

        listing = read_digits(source, store_dir)
    elif "features" in source:
        from frozencal.data.own.feature_files import read_feature_file

        listing = read_feature_file(str(source["features"]))
    else:
        from frozencal.data.folders import read_folder
        from frozencal.data.own.label_tables import read_label_table

        listing = read_label_table(source) if "table" in source else read_folder(source)
        require_unchanged(*filter(None, [source.get("table")]))
        listing.entries.sort()  # the order of a table's rows means nothing
        for field in ("label", "group", "domain"):
            listing.entries = _one_spelling(listing.entries, field, listing.problems)
    if source.get("group_pattern"):
        listing.entries = _grouped(listing.entries, source["group_pattern"], listing.problems)
    listing.entries = _unique_ids(listing.entries)
    _settle_classes(listing, source)
    _check_domains(listing, source)
    return listing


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
            problems.warn(f"Spellings taken as one {field}", " = ".join(sorted(spellings)))
    return [
        entry._replace(**{field: chosen[value]})
        if (value := getattr(entry, field)) in chosen
        else entry
        for entry in entries
    ]


def _grouped(entries: list[Entry], pattern: str, problems: Problems) -> list[Entry]:
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError(
            f"`group_pattern` {pattern} is not a regular expression ({error}). "
            "To take p12 from p12_left.jpg, write '^([^_]+)_'."
        ) from error
    grouped = []
    for entry in entries:
        match = compiled.search(entry.id.rpartition("/")[2])
        group = "/".join(filter(None, match.groups() or [match[0]])) if match else ""
        if not group:
            kind = f"File names that `group_pattern` {pattern} does not match"
            problems.error(kind, entry.place, "Mend the pattern or the names.")
        grouped.append(entry._replace(group=group))
    return grouped


def _unique_ids(entries: list[Entry]) -> list[Entry]:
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
    if len(labels) < 2 and not problems.errors:
        case = f"found {some(labels) or 'none'}"
        problems.error("Too few classes", case, "A classifier needs two or more.")
    given = {str(name): str(text) for name, text in (source.get("names") or {}).items()}
    for name in sorted(given.keys() - set(listing.classes)):
        case = f'"{name}"{did_you_mean(name, listing.classes)}'
        problems.error("Keys of `names` that are no class", case, "Quote ids such as '007'.")
    listing.names = {name: readable_name(name) for name in listing.classes} | listing.names | given


def _check_domains(listing: Listing, source: Source) -> None:
    domains = sorted({entry.domain for entry in listing.entries} - {""})
    fix = "Set `domain_folders: true`, or add a `domain` column."
    for name in map(str, source.get("train_domains") or []):
        if name not in domains:
            listing.problems.error(
                "Unknown `train_domains`",
                f'"{name}"{did_you_mean(name, domains)}',
                f"The domains are {some(domains)}." if domains else fix,
            )
