"""A quick look at a source while the run is planned, before any job."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from frozencal.data.listing import Listing
from frozencal.data.own.readers import read_source
from frozencal.data.source import Source
from frozencal.files import Fingerprints, digest

# A source that is refused anyway has this many examples opened, to list all its faults at once.
_OPENED_ON_REFUSAL = 2000


@dataclass(frozen=True)
class Survey:
    fingerprint: str
    sizes: dict[str, int]  # by split, after `limit`; made splits are estimates
    classes: int
    domains: list[str] = field(default_factory=list)
    has_val: bool = False  # whether the source gives a validation split
    width: int = 0  # of a feature file's rows, final and middle together
    has_middle: bool = True


def survey(source: Source, prints: Fingerprints) -> tuple[Survey, list[str]]:
    """Also returns every path on which the answer rests. Decodes no image of a sound source."""
    if source.embedded:
        from frozencal.data.catalogue.embedded import DIGIT_NAMES, count_digits

        return Survey("", _sizes({"": count_digits(source)}, source), len(DIGIT_NAMES)), []

    listing = read_source(source)
    if listing.problems.errors:
        _refuse(listing, source)
    entries, file, home = listing.entries, listing.feature_file, source.train_domains
    given = Counter(entry.split for entry in entries if not home or entry.domain in home)
    found = Survey(
        fingerprint=fingerprint(listing, prints),
        sizes=_sizes(given, source, shifted=len(entries) - given.total()),
        classes=len(listing.classes),
        domains=sorted({entry.domain for entry in entries} - {""}),
        has_val="val" in given,
        width=file.width("x") + file.width("mid") if file else 0,
        has_middle=not file or file.width("mid") > 0,
    )
    paths = [*listing.files.values(), *listing.consulted, *(entry.image for entry in entries)]
    return found, list(dict.fromkeys(paths))


def fingerprint(listing: Listing, prints: Fingerprints) -> str:
    """One hash of the names and contents of a user's files, wherever they lie."""
    images = {} if listing.feature_file else {e.id: e.image for e in listing.entries}
    checksums = prints.of_files(
        listing.problems.subject, [*listing.files.values(), *images.values()]
    )
    return digest(
        [
            {name: checksums[path] for name, path in named.items()}
            for named in (listing.files, images)
        ]
    )


def _sizes(given: Mapping[str, int], source: Source, shifted: int = 0) -> dict[str, int]:
    """The given splits at their real sizes, and the missing ones at their fractions."""
    sizes = {split: given.get(split, 0) for split in ("train", "val", "test")}
    pool = sizes["train"] + given.get("", 0)
    made = {s: round(pool * share) for s, share in source.fractions.items() if not sizes[s]}
    sizes |= made | {"train": max(0, pool - sum(made.values()))}
    if source.predictions:
        sizes |= {"train": 0, "val": sizes["val"] + sizes["train"]}
    sizes["test"] += shifted
    rows = max(1, sum(sizes.values()))
    share = min(1, (source.limit or rows) / rows)
    return {split: round(size * share) for split, size in sizes.items()}


def _refuse(listing: Listing, source: Source) -> None:
    if 0 < len(listing.entries) <= _OPENED_ON_REFUSAL:
        from frozencal.data.checks import check_rows, to_frame

        check_rows(to_frame(listing), listing, source)
    listing.problems.stop_if_any()
