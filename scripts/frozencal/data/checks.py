"""The data check: unreadable examples, leaks between splits, and classes too small to score."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image
from tqdm import tqdm

from frozencal.arrays import Array
from frozencal.data.appearance import appearance
from frozencal.data.feature_files import FeatureFile
from frozencal.data.folders import UnreadableImageError
from frozencal.data.images import (
    AS_STORED,
    Range,
    Rendering,
    decode,
    measured_range,
    open_image,
    open_store,
    require_whole,
)
from frozencal.data.manifest import HASH_LENGTH
from frozencal.data.masks import has_few_colours, plain_twins
from frozencal.data.source import Entry, Listing, Problems, Source
from frozencal.errors import did_you_mean, some
from frozencal.files import file_digest
from frozencal.findings import Finding
from frozencal.relatives import sketch

TINY_CLASS = 10  # examples
STRONG_IMBALANCE = 5  # the largest class over the smallest

_PRECEDENCE = {"train": 0, "": 0, "val": 1, "test": 2}
_TWO_SPLITS = Finding("copies_in_two_splits")  # the search for relatives settles these


def to_frame(listing: Listing) -> pd.DataFrame:
    """A manifest's rows, and each one's `place` for messages."""
    rows = pd.DataFrame(listing.entries, columns=Entry._fields)
    has_lines = rows.pop("line").any()
    return rows.assign(
        label=pd.Index(listing.classes).get_indexer(rows["label"]),
        place=[entry.place for entry in listing.entries] if has_lines else rows["id"],
    )


def checked_examples(
    rows: pd.DataFrame, listing: Listing, source: Source, threads: int = 1
) -> pd.DataFrame:
    """Hash the rows, note what is wrong, and return those that stay.

    They gain the columns `extremes` and `point`, as `Hashed` has them.
    """
    problems, skip = listing.problems, source.skips_unreadable
    if listing.feature_file:
        hashed = hash_features(rows, listing.feature_file, source.searches_relatives)
    elif source.catalogued:
        hashed = hash_files(rows, threads)
    else:
        hashed = hash_pixels(rows, source, threads)
    for place, each in zip(rows["place"].tolist(), hashed, strict=True):
        if not each.hash and listing.feature_file:
            values = listing.feature_file.outputs or "features"
            problems.not_finite(values, f"{place}: {each.cause}", skip)
        elif not each.hash:
            problems.unreadable(f"{place}: {each.cause}", skip)
        elif each.remark:
            problems.warn(each.remark, place)
    blacked_out = rows["place"][[each.is_blacked_out for each in hashed]]
    for place in blacked_out if 2 * len(blacked_out) > len(rows) else []:  # a few may be just dark
        kind = (
            "16-bit colour images that are nearly black in the upper 8 bits, which alone are read"
        )
        problems.error(kind, place, "Save them as TIFFs with Deflate, which are read whole.")
    rows = rows.assign(
        hash=[each.hash for each in hashed],
        deep_hash=[each.hash if each.is_deep else "" for each in hashed],
        extremes=pd.Series([each.extremes for each in hashed], rows.index, object),
        point=pd.Series([each.point for each in hashed], rows.index, object),
    )
    is_plain = [each.has_few_colours for each in hashed]
    is_kept = rows["hash"] != ""
    if source.masks == "skip" and any(is_plain):
        is_kept &= ~np.array(plain_twins(list(rows.itertuples()), is_plain, problems))
    rows = rows[is_kept]

    if source.train_domains:
        is_shifted = ~rows["domain"].isin(source.train_domains)
        rows = rows.assign(split=rows["split"].mask(is_shifted, "test"))
    # Published datasets are used as published, and equal features need not be one image.
    policy = source.duplicates or ("stop" if source.folder or source.table else "keep")
    rows = _check_copies(rows, listing.classes, policy, source, problems)
    _check_groups(rows, listing, source)
    return rows


def _check_copies(
    rows: pd.DataFrame, classes: Sequence[str], policy: str, source: Source, problems: Problems
) -> pd.DataFrame:
    copies_of = defaultdict(list)
    for row in rows[rows["hash"].duplicated(keep=False)].itertuples():
        copies_of[row.hash].append(row)
    dropped = []
    for copies in copies_of.values():
        faults = []  # each as the kind of its error, as a warning, and its cases
        if len({_PRECEDENCE[copy.split] for copy in copies}) > 1:
            cases = [f"{copy.place} in {copy.split or 'train'}" for copy in copies]
            faults.append(("The same image in two splits", _TWO_SPLITS, cases))
        if len({copy.label for copy in copies}) > 1:
            cases = [f"{copy.place} as {classes[copy.label]}" for copy in copies]
            kind = "The same image under two labels"
            faults.append((kind, Finding("copies_with_two_labels"), cases))
        if policy == "drop":
            # The earliest split decides, so that no test label can remove a training row.
            first = min(copies, key=lambda copy: _PRECEDENCE[copy.split])
            is_agreed = all(c.label == first.label for c in copies if c.split == first.split)
            dropped += [copy for copy in copies if copy is not first or not is_agreed]
        elif not (faults or source.searches_relatives):
            problems.warn(Finding("copies_in_one_split"), some([copy.id for copy in copies], " = "))
        for kind, finding, cases in faults:
            case = some(cases, " = ")
            if policy == "stop":
                fix = "Remove the extra copies, or set `duplicates: drop` or `keep`."
                problems.error(kind, case, fix)
            elif policy == "keep" and not (source.searches_relatives and finding == _TWO_SPLITS):
                problems.warn(finding, case)
    for copy in dropped:
        problems.warn(Finding("copies_dropped"), copy.id)
    return rows.drop(index=[copy.Index for copy in dropped])


def _check_groups(rows: pd.DataFrame, listing: Listing, source: Source) -> None:
    problems = listing.problems
    firsts = rows[rows["group"] != ""].replace({"split": {"": "train"}})
    firsts = firsts.drop_duplicates(["group", "split"])
    for group, members in firsts[firsts["group"].duplicated(keep=False)].groupby("group"):
        case = f"{group}: " + ", ".join(members["place"] + " in " + members["split"])
        if source.catalogued:
            problems.warn(Finding("groups_in_two_splits"), case)
        else:
            fix = "Move each group into one split, or set `resplit: true` to have the splits made."
            problems.error("Groups in two splits", case, fix)


def check_scored_classes(
    rows: pd.DataFrame, classes: Sequence[str], source: Source, problems: Problems
) -> None:
    """Stop if train has one class, or shares none with a split such as unlabelled `val/images/`."""
    found = {
        split: {classes[label] for label in rows["label"][rows["split"] == split].unique()}
        for split in ("train", "val", "test")
    }
    trained = found.pop("train")
    if len(trained) == 1 and source.needs_training_rows and not problems.errors:
        fix = "One class cannot be learned. Add others, or set `resplit: true` to mix the splits."
        problems.error("A train set of one class", f'"{min(trained)}"', fix)
    for split, scored in found.items():
        for name in sorted(scored) if trained and not trained & scored else []:
            fix = "Name its classes as in train, or leave unlabelled images out with `exclude`."
            case = f'"{name}"{did_you_mean(name, trained)}'
            problems.error(f"A {split} set with no class that train has", case, fix)


def note_class_sizes(rows: pd.DataFrame, classes: Sequence[str], problems: Problems) -> None:
    """Warn of classes that a split lacks, tiny classes and strong imbalance."""
    total = np.bincount(rows["label"], minlength=len(classes))
    for split, finding in {
        "train": Finding("classes_not_in_train"),
        "val": Finding("classes_not_in_val"),
        "test": Finding("classes_not_in_test"),
    }.items():
        labels = rows["label"][rows["split"] == split]
        if len(labels):
            for label in sorted(set(range(len(classes))) - set(labels.unique())):
                problems.warn(finding, classes[label])
    for label in np.flatnonzero((total > 0) & (total < TINY_CLASS)).tolist():
        problems.warn(
            Finding("tiny_classes", least=TINY_CLASS), f'"{classes[label]}" has {total[label]}'
        )
    largest = int(total.argmax())
    smallest = int(np.where(total > 0, total, total.max()).argmin())
    if total[largest] >= STRONG_IMBALANCE * total[smallest]:
        problems.warn(
            Finding(
                "imbalance",
                largest=classes[largest],
                most=total[largest],
                smallest=classes[smallest],
                fewest=total[smallest],
            )
        )


# The content hash of each example.

_IMAGES_AT_ONCE = 1024
_FEW_LEVELS = 16  # of 255: as many as 12-bit data gets in a 16-bit range


class Hashed(NamedTuple):
    hash: str  # "" if unreadable
    remark: Finding | None = None
    is_deep: bool = False  # the hash is of stored values, which a rendering has yet to show
    extremes: Range | None = None  # of values that need an intensity range
    cause: str = ""  # why it is unreadable
    has_few_colours: bool = False
    is_blacked_out: bool = False  # the picture lies in bits that were not read
    point: Array | None = None  # what the search for relatives compares


def hash_pixels(rows: pd.DataFrame, source: Source, threads: int) -> list[Hashed]:
    """Decoding proves a file readable, and sees through a lossless change of format."""

    def hash_one(image: str) -> Hashed:
        decoded = decode(image, source.bands)
        if (values := decoded.values) is not None:
            extremes = None if values.dtype == np.uint8 else measured_range(values)
            kind = values.dtype.str + "inverted" * decoded.is_zero_white
            hashed = Hashed(_digest(values, kind), decoded.remark, True, extremes)
            picture = decoded.rendered(Rendering(source.intensity_range or extremes))
        else:
            picture = decoded.rendered(AS_STORED)
            pixels, is_plain = np.asarray(picture), has_few_colours(picture)
            remark = Finding("nearly_black") if pixels.max() <= _FEW_LEVELS else None
            remark = Finding("blank_on_white") if decoded.is_blank_on_white else remark
            hashed = Hashed(_digest(pixels), decoded.remark or remark, has_few_colours=is_plain)
        if decoded.lacks_low_bits and np.asarray(picture).max() <= _FEW_LEVELS:
            hashed = hashed._replace(is_blacked_out=True)
        return hashed._replace(point=appearance(picture)) if source.searches_relatives else hashed

    return _each_image(rows, hash_one, threads)


def hash_files(rows: pd.DataFrame, threads: int) -> list[Hashed]:
    """Hash the bytes of files that decode, which is several times quicker than their pixels."""

    def hash_one(image: str) -> Hashed:
        require_whole(image)
        return Hashed(file_digest(image)[:HASH_LENGTH])

    return _each_image(rows, hash_one, threads)


def hash_rendered(rows: pd.DataFrame, rendering: Rendering, threads: int) -> list[Hashed]:
    """Hash deep images as the backbone will see them."""

    def hash_one(image: str) -> Hashed:
        pixels = np.asarray(open_image(image, rendering=rendering))
        remark = Finding("few_grey_levels", levels=_FEW_LEVELS)
        return Hashed(_digest(pixels), remark if np.ptp(pixels) < _FEW_LEVELS else None)

    return _each_image(rows, hash_one, threads)


def hash_features(rows: pd.DataFrame, file: FeatureFile, with_points: bool) -> list[Hashed]:
    hashed: list[Hashed] = []
    for piece in file.pieces():
        shape = repr(piece.shape[1:]).encode()
        finite = np.isfinite(piece).all(axis=1).reshape(-1).tolist()
        final = np.nan_to_num(piece[:, : file.width("x")], posinf=0, neginf=0)
        points = (final if file.outputs else sketch(final)) if with_points else [None] * len(piece)
        for values, is_finite, point in zip(
            np.ascontiguousarray(piece), finite, points, strict=True
        ):
            # Sure predictions are often equal, without being copies of one example.
            salt = str(len(hashed)).encode() if file.outputs else b""
            digest = hashlib.sha256(salt + shape + values.tobytes()).hexdigest()[:HASH_LENGTH]
            hashed.append(
                Hashed(digest, point=point) if is_finite else Hashed("", cause="NaN or infinite")
            )
    return [hashed[row] for row in rows["row"].tolist()]


def _each_image(
    rows: pd.DataFrame, hash_file: Callable[[str], Hashed], threads: int
) -> list[Hashed]:
    def hash_one(image: str, row: int) -> Hashed:
        try:
            return Hashed(_digest(open_store(image)[row])) if row >= 0 else hash_file(image)
        except UnreadableImageError as error:
            return Hashed("", cause=error.cause)
        except OSError as error:
            return Hashed("", cause=str(error.strerror))

    images: Sequence[str] = rows["image"].tolist()
    store_rows = rows["row"].tolist()
    hashed: list[Hashed] = []
    progress = tqdm(total=len(rows), desc="checking images", delay=3, leave=False, disable=None)
    with ThreadPoolExecutor(threads) as pool, progress:
        apply = pool.map if threads > 1 and min(store_rows, default=0) < 0 else map
        for start in range(0, len(rows), _IMAGES_AT_ONCE):
            batch = slice(start, start + _IMAGES_AT_ONCE)
            hashed += apply(hash_one, images[batch], store_rows[batch])
            progress.update(len(hashed) - start)
    return hashed


def picture_hash(picture: Image.Image) -> str:
    """A manifest's `hash`, of an image as it is rendered."""
    return _digest(np.asarray(picture))


def _digest(values: Array, kind: str = "") -> str:
    digest = hashlib.sha256(f"{kind}{values.shape!r}".encode())
    digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()[:HASH_LENGTH]
