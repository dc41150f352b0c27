"""A quick look at a source while the run is planned, before any job."""

import os
from dataclasses import dataclass
from pathlib import Path

from frozencal.data.listing import Listing, Source
from frozencal.data.own.readers import read_source
from frozencal.storage.fingerprints import Fingerprints
from frozencal.storage.keys import digest

# A source that is refused anyway has this many examples opened, to list all its faults at once.
_OPENED_ON_REFUSAL = 2000


@dataclass(frozen=True)
class Survey:
    files: list[str]  # every file whose content matters, sorted
    rows: int  # after `limit`; an upper bound if the data check drops some
    classes: int
    domains: list[str]
    has_val: bool  # whether the source gives a validation split
    width: int = 0  # of a feature file's rows, final and middle together
    has_middle: bool = True


def survey(source: Source) -> Survey:
    """Decodes no image of a source that it accepts."""
    if "embedded" in source:
        from frozencal.data.catalogue.embedded import DIGIT_NAMES, count_digits

        return Survey([], _limited(count_digits(source), source), len(DIGIT_NAMES), [], False)

    listing = read_source(source)
    if listing.problems.errors:
        _refuse(listing, source)
    entries = listing.entries
    files = {entry.image for entry in entries} | (
        {str(source["table"])} if "table" in source else set()
    )
    home = source.get("train_domains")
    width, has_middle = 0, True
    if "features" in source:
        from frozencal.data.own.feature_files import open_feature_file

        file = open_feature_file(str(source["features"]))
        width, has_middle = file.width("x") + file.width("mid"), file.width("mid") > 0
    return Survey(
        files=sorted(files),
        rows=_limited(len(entries), source),
        classes=len(listing.classes),
        domains=sorted({entry.domain for entry in entries} - {""}),
        has_val=any(e.split == "val" and (not home or e.domain in home) for e in entries),
        width=width,
        has_middle=has_middle,
    )


def fingerprint(source: Source, found: Survey, prints: Fingerprints) -> str:
    """One hash of the names and contents of a user's files, wherever they lie."""
    owner = source.get("folder") or source.get("table") or source.get("features") or ""
    base = source.get("root") or source.get("folder") or Path(owner).parent
    return digest(
        {
            "" if Path(file) == Path(owner) else os.path.relpath(file, base): checksum
            for file, checksum in prints.of_files(owner, found.files).items()
        }
    )


def _limited(rows: int, source: Source) -> int:
    return min(rows, source.get("limit") or rows)


def _refuse(listing: Listing, source: Source) -> None:
    if 0 < len(listing.entries) <= _OPENED_ON_REFUSAL:
        from frozencal.data.checks import check_rows, to_frame

        check_rows(to_frame(listing), listing.classes, source, listing.problems)
    listing.problems.stop_if_any()
