"""From any source to its manifest: read, check, split, limit, and deal into folds."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from frozencal.data.checks import (
    check_scored_classes,
    checked_examples,
    hash_rendered,
    note_class_sizes,
    to_frame,
)
from frozencal.data.images import Rendering, dataset_range
from frozencal.data.manifest import SPLITS, Manifest
from frozencal.data.reading import read_source
from frozencal.data.relatives import with_families
from frozencal.data.source import Listing, Problems, Source
from frozencal.data.splits import complete_splits, take_subset, with_folds
from frozencal.data.survey import fingerprint, is_elongated
from frozencal.errors import some
from frozencal.files import Fingerprints, changed_since_planning
from frozencal.findings import Finding

_WORKING = ["place", "extremes", "point", "spare", "is_added"]  # a manifest does not keep them


def build_manifest(
    source: Source, store_dir: Path, *, planned: str | None = None, threads: int = 1
) -> Manifest:
    """Packed images go to `store_dir`. `planned` is the fingerprint that the source must have."""
    manifest, listing = _read(source, store_dir)
    problems = listing.problems
    rows = checked_examples(manifest.rows, listing, source, threads)
    if planned and planned != _fingerprint_now(source, listing):
        raise changed_since_planning(problems.subject)

    rows = with_families(rows, manifest.classes, source, problems)
    rows, made = complete_splits(rows, source, problems)
    check_scored_classes(rows, manifest.classes, source, problems)
    problems.stop_if_any()
    if source.limit:
        rows = take_subset(rows, source.limit, source.split_seed)
    rows = with_folds(rows, source, problems)
    rendering = _rendering(rows, source, problems)
    rows = _rendered(rows, rendering, problems, threads)
    if (source.folder or source.table) and is_elongated(listing):
        problems.warn(Finding("pictures_seen_whole"))
    note_class_sizes(rows, manifest.classes, problems)
    return replace(
        manifest.with_rows(rows.drop(columns=_WORKING, errors="ignore"), *problems.warnings),
        made_splits=[split for split in SPLITS if split in made or split in manifest.made_splits],
        rendering=rendering,
        feature_source=source.feature_source,
    )


def summary(name: str, manifest: Manifest) -> str:
    """The classes, sizes and warnings, for the terminal."""
    counts = manifest.rows["split"].value_counts()
    sizes = ", ".join(f"{counts.get(split, 0):,} {split}" for split in SPLITS)
    classes = f"{len(manifest.classes)} classes ({some(manifest.classes)})"
    return "\n  ".join([f"{name}: {classes}; {sizes}", *map(str, manifest.warnings)])


def _read(source: Source, store_dir: Path) -> tuple[Manifest, Listing]:
    if not source.catalogued:
        listing = read_source(source, store_dir)
        if not listing.entries:
            listing.problems.stop_if_any()
        names = [listing.names[name] for name in listing.classes]
        return Manifest(to_frame(listing), listing.classes, names), listing

    from frozencal.data.catalogue.layouts import read_catalogued

    root = Path(str(source.root))
    manifest = read_catalogued(source.catalogued, root, store_dir, source.split_seed)
    manifest = replace(
        manifest,
        rows=manifest.rows.assign(place=manifest.rows["id"]),
        class_names=list(map(source.names.get, manifest.classes, manifest.class_names)),
    )
    return manifest, Listing([], Problems(str(root)), manifest.classes)


def _fingerprint_now(source: Source, listing: Listing) -> str:
    """Dates cannot show that a file was removed."""
    if source.catalogued:
        return Fingerprints().of_tree(str(source.root), quick_if_large=True)
    return fingerprint(listing, Fingerprints())


def _rendering(rows: pd.DataFrame, source: Source, problems: Problems) -> Rendering:
    """Unless the user gave a range, measure one. Test images have no say, if there are others."""
    deep = rows[rows["extremes"].notna()]
    if source.intensity_range or deep.empty:
        return Rendering(source.intensity_range, source.bands)
    outside_test = deep[deep["split"] != "test"]
    extremes = (deep if outside_test.empty else outside_test)["extremes"].tolist()
    low, high = dataset_range(extremes)
    lows, highs = zip(*extremes, strict=True)
    usual = np.quantile(lows, 0.1, method="higher"), np.quantile(highs, 0.9, method="lower")
    if 0 < usual[1] - usual[0] < (high - low) / 16:
        case = f"most lie in {usual[0]:g} to {usual[1]:g}, and a few in {low:g} to {high:g}"
        fix = f"Set `intensity_range`, such as [{usual[0]:g}, {usual[1]:g}]."
        problems.error("Deep images that would be nearly one grey", case, fix)
        problems.stop_if_any()
    problems.warn(Finding("intensity_range_measured", images=len(deep), low=low, high=high))
    return Rendering((low, high), source.bands)


def _rendered(
    rows: pd.DataFrame, rendering: Rendering, problems: Problems, threads: int
) -> pd.DataFrame:
    """Features are cached by `hash`, so it must change whenever the rendering does."""
    deep = rows[rows["deep_hash"] != ""]
    if deep.empty:
        return rows
    hashed = hash_rendered(deep, rendering, threads)
    for place, each in zip(deep["place"], hashed, strict=True):
        if each.remark:
            problems.warn(each.remark, place)
    rows = rows.copy()
    rows.loc[deep.index, "hash"] = [each.hash for each in hashed]
    return rows
