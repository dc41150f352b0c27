"""A quick look at a source while the run is planned, before any job."""

import hashlib
import heapq
import io
import json
import os
import re
import tempfile
import time
import zipfile
import zlib
from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from frozencal.data.columns import role_of
from frozencal.data.folders import DECODED_FORMATS, file_format, is_named_as_image
from frozencal.data.names import numbered_family
from frozencal.data.reading import read_source
from frozencal.data.source import Entry, Listing, Source
from frozencal.data.tables import Table, parquet_table, read_table
from frozencal.errors import InputError
from frozencal.files import FINGERPRINTS, Fingerprints, PathLike, digest, write_text

# A source that is refused anyway has this many examples opened, to list all its faults at once.
_OPENED_ON_REFUSAL = 2000
_MEASURED = 400  # pictures
_ELONGATED = 1.7  # long side over short: a square crop then loses two fifths or more
_MANY_ELONGATED = 0.25  # as a share of the pictures


@dataclass(frozen=True)
class Survey:
    fingerprint: str
    sizes: dict[str, int]  # by split, after `limit`; made splits are estimates
    classes: int
    # How many independent rows val is worth, and the `pool` of train and val. Groups count as one.
    units: dict[str, float] = field(default_factory=dict)
    domains: list[str] = field(default_factory=list)
    has_val: bool = False  # whether the source gives a validation split
    width: int = 0  # of a feature file's rows, final and middle together
    has_middle: bool = True
    columns: list[str] = field(default_factory=list)  # the features' names, if a table gives them
    is_elongated: bool = False  # a square crop would lose much of many of its pictures


def survey(source: Source, prints: Fingerprints) -> tuple[Survey, list[str]]:
    """Also returns every path on which the answer rests. Decodes no image of a sound source."""
    if source.embedded:
        from frozencal.data.catalogue.digits import DIGIT_NAMES, count_digits

        return Survey("", _sizes({"": count_digits(source)}, source), len(DIGIT_NAMES)), []

    listing = read_source(source)
    if listing.problems.errors:
        _refuse(listing, source)
    entries, file, home = listing.entries, listing.feature_file, source.train_domains
    at_home = [entry for entry in entries if not home or entry.domain in home]
    given = Counter(entry.split for entry in at_home)
    sizes = _sizes(given, source, shifted=len(entries) - given.total())
    val = [entry for entry in at_home if entry.split == "val"]
    pool = [entry for entry in at_home if entry.split != "test"]
    found = Survey(
        fingerprint=fingerprint(listing, prints),
        sizes=sizes,
        units={
            "val": sizes["val"] / _group_size(val or pool),
            "pool": (sizes["train"] + sizes["val"]) / _group_size(pool),
        },
        classes=len(listing.classes),
        domains=sorted({entry.domain for entry in entries} - {""}),
        has_val="val" in given,
        width=file.width("x") + file.width("mid") if file else 0,
        has_middle=not file or file.width("mid") > 0,
        columns=list(file.columns) if file else [],
        is_elongated=is_elongated(listing),
    )
    paths = [*listing.files.values(), *listing.consulted, *_image_files(listing).values()]
    return found, list(dict.fromkeys(paths))


def _group_size(entries: Sequence[Entry]) -> float:
    """The mean size of a row's group, by which the promise divides its rows."""
    sizes = Counter(entry.group for entry in entries)
    alone = sizes.pop("", 0)
    return (alone + sum(size**2 for size in sizes.values())) / len(entries) if entries else 1


def _image_files(listing: Listing) -> dict[str, str]:
    entries = [] if listing.feature_file else listing.entries
    return {entry.id: entry.image for entry in entries if entry.image not in listing.unpacked}


def is_elongated(listing: Listing) -> bool:
    """By the headers of a sample, which stays much the same when images are added."""
    from PIL import Image

    files = _image_files(listing)
    sample = heapq.nsmallest(_MEASURED, files, key=lambda name: zlib.crc32(os.fsencode(name)))
    Image.init()
    formats, ratios = [each for each in DECODED_FORMATS if each in Image.OPEN], []
    images: list[str | io.BytesIO] = [files[name] for name in sample]
    for image in images + [io.BytesIO(content) for content in listing.samples]:
        with suppress(Exception), Image.open(image, formats=formats) as opened:  # checked later
            ratios.append(max(opened.size) / min(opened.size))
    return sum(ratio > _ELONGATED for ratio in ratios) > _MANY_ELONGATED * len(ratios)


def fingerprint(listing: Listing, prints: Fingerprints) -> str:
    """One hash of the names and contents of a user's files, wherever they lie."""
    images = _image_files(listing)
    both = listing.files, images
    paths = [path for named in both for path in named.values()]
    checksums = prints.of_files(listing.problems.subject, paths)
    return digest([{name: checksums[path] for name, path in named.items()} for named in both])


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
    if 0 < len(listing.entries) <= _OPENED_ON_REFUSAL and not listing.unpacked:
        from frozencal.data.checks import checked_examples, to_frame

        checked_examples(to_frame(listing), listing, source)
    listing.problems.stop_if_any()


# A source's survey, remembered for as long as none of its files and folders changes.

CLOCK_TICK_NS = 2 * 10**9  # the coarsest that file systems have


def remembered_survey(source: Source, prints: Fingerprints, code: str) -> Survey:
    """`code` is the key of the readers. An unchanged source costs one `stat` a path."""
    memory = Path(FINGERPRINTS, f"survey-{digest([os.getcwd(), asdict(source)])[:16]}.json")
    with suppress(OSError, ValueError, KeyError, TypeError):  # a shortcut, so it may be damaged
        known = json.loads(memory.read_bytes())
        if known["code"] == code and known["state"] == _state(known["paths"])[0]:
            return Survey(**known["survey"])

    started = time.time_ns()
    found, paths = survey(source, prints)
    state, last_change = _state(paths)
    # A file that was written within the clock's last tick could change again unnoticed.
    if paths and last_change < started - CLOCK_TICK_NS:
        known = {"code": code, "state": state, "survey": asdict(found), "paths": paths}
        write_text(memory, json.dumps(known))
    return found


def _state(paths: Sequence[str]) -> tuple[str, int]:
    """A hash that changes whenever one of the paths does, and the time of the latest change."""
    changed, identities = array("q", [0]), array("Q")
    for path in paths:
        try:
            status = os.stat(path)
        except OSError:
            changed.append(0)
        else:
            changed.append(status.st_ctime_ns)
            identities.extend((status.st_ino, status.st_size))
    return hashlib.sha256(changed.tobytes() + identities.tobytes()).hexdigest(), max(changed)


# Telling what `images=PATH` names. Every invocation asks, so only the file's start is read.

_ARRAY_SUFFIXES = (".npz", ".npy", ".pt", ".pth", ".safetensors", ".pkl", ".h5", ".hdf5", ".mat")
_START_BYTES = 1 << 18
_BOX_NUMBERS = 4  # a label table may hold a bounding box, as a list or as x1, x2, y1, y2
_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*(e[+-]?\d+)?", re.I)


def kind_of(path: PathLike, encoding: str | None = None) -> Literal["folder", "table", "features"]:
    """By the file's name and first rows. Its reader reports whatever is wrong with it."""
    path = str(path)
    if path.lower().endswith(_ARRAY_SUFFIXES) and not os.path.isdir(path):
        return "features"
    if not os.path.isfile(path):
        return "folder"
    with suppress(InputError, LookupError, TypeError, OSError, zipfile.BadZipFile):
        if _holds_features(path, encoding):
            return "features"
    return "table"


def _holds_features(path: str, encoding: str | None) -> bool:
    match file_format(path):
        case "a zip archive":
            with zipfile.ZipFile(path) as archive:
                return any(name.endswith((".npy", "/data.pkl")) for name in archive.namelist())
        case "a Parquet file":
            table = parquet_table(path, rows=8)
        case "":
            table = _start_of_text(path, encoding)
        case other:
            return other in ("a NumPy array", "a safetensors file")
    rows = [fields for _, fields in table.early]
    return bool(rows) and _are_features(table.header, rows)


def _start_of_text(path: str, encoding: str | None) -> Table:
    with open(path, "rb") as file:
        start = file.read(_START_BYTES)
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "start")
        copy.write_bytes(start if len(start) < _START_BYTES else start.rpartition(b"\n")[0])
        return read_table(str(copy), {}, encoding)


def _are_features(header: list[str], rows: list[list[str]]) -> bool:
    """Many numbered columns of fractions or a long list of them; or fractions and no images."""
    fractions = {
        index: count
        for row in rows
        for index, value in enumerate(row[: len(header)])
        if (count := _fractions_in(value))
    }
    families = list(map(numbered_family, header))
    sizes = Counter(families)
    has_long_list = any(count > _BOX_NUMBERS for count in fractions.values())
    if has_long_list or any(sizes[families[i]] > _BOX_NUMBERS / 2 for i in fractions):
        return True
    has_paths = any(role_of(name, {}) == "path" for name in header)
    has_images = has_paths or any(map(is_named_as_image, rows[0]))
    return sum(fractions.values()) > 1 and not has_images


def _fractions_in(value: str) -> int:
    is_list = value.startswith("[") or "|" in value
    return len(_FRACTION.findall(value)) if is_list else bool(_FRACTION.fullmatch(value))
