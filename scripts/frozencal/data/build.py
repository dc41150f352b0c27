"""From any source to its manifest: read, check, split, limit, and deal into folds."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from frozencal.data.checks import check_rows, check_test_classes, note_class_sizes, to_frame
from frozencal.data.listing import Source
from frozencal.data.manifest import SPLITS, Manifest, write_manifest
from frozencal.data.own.readers import read_source
from frozencal.data.own.survey import fingerprint, survey
from frozencal.data.problems import Problems, some
from frozencal.data.splits import make_folds, make_splits, take_subset
from frozencal.storage.files import PathLike
from frozencal.storage.fingerprints import Fingerprints
from frozencal.storage.freshness import changed_since_planning

_DEFAULTS: Source = {"split_seed": 0, "val_fraction": 0.1, "test_fraction": 0.2, "folds": 5}


def build_manifest(
    source: Source,
    output: PathLike,
    *,
    root: PathLike | None = None,
    planned: str | None = None,
    threads: int = 1,
) -> str:
    """Write the manifest of `source`, and say what was found.

    `root` holds a catalogued source. `planned` is the fingerprint that the output's key rests on.
    """
    source = {**_DEFAULTS, **{key: value for key, value in source.items() if value is not None}}
    seed = source["split_seed"]
    manifest, problems = _read(source, root, Path(output).with_suffix(""))
    rows = check_rows(manifest.rows, manifest.classes, source, problems, threads)
    if planned and planned != _fingerprint_now(source, root):
        raise changed_since_planning(problems.subject)

    made: list[str] = []
    is_test_only = source.get("test_only") or (
        "layout" in source and set(rows["split"]) == {"test"}
    )
    if is_test_only:
        rows = rows.assign(split="test")
    else:
        rows, made = _complete_splits(rows, source, problems)
    check_test_classes(rows, manifest.classes, problems)
    problems.stop_if_any()
    if source.get("limit"):
        rows = take_subset(rows, source["limit"], seed)
    if not is_test_only:
        rows = _with_folds(rows, source["folds"], seed, problems)
    note_class_sizes(rows, manifest.classes, problems)

    manifest = manifest.with_rows(rows.drop(columns="place"), *problems.warnings)
    made = [split for split in SPLITS if split in made or split in manifest.made_splits]
    write_manifest(output, replace(manifest, made_splits=made))
    sizes = ", ".join(f"{(rows['split'] == split).sum():,} {split}" for split in SPLITS)
    classes = f"{len(manifest.classes)} classes ({some(manifest.classes)})"
    return "\n  ".join([f"{problems.subject}: {classes}; {sizes}", *manifest.warnings])


def _read(source: Source, root: PathLike | None, store_dir: Path) -> tuple[Manifest, Problems]:
    if "layout" not in source:
        listing = read_source(source, store_dir)
        if not listing.entries:
            listing.problems.stop_if_any()
        names = [listing.names[name] for name in listing.classes]
        return Manifest(to_frame(listing), listing.classes, names), listing.problems

    from frozencal.data.catalogue.layouts import read_catalogued

    assert root is not None
    manifest = read_catalogued(dict(source), root, store_dir)
    given = {str(name): text for name, text in source.get("names", {}).items()}
    manifest = replace(
        manifest,
        rows=manifest.rows.assign(place=manifest.rows["id"]),
        class_names=list(map(given.get, manifest.classes, manifest.class_names)),
    )
    return manifest, Problems(str(root))


def _fingerprint_now(source: Source, root: PathLike | None) -> str:
    """Dates cannot show that a file was removed."""
    if root:
        return Fingerprints().of_tree(root, quick_if_large=True)
    return fingerprint(source, survey(source), Fingerprints())


def _complete_splits(
    rows: pd.DataFrame, source: Source, problems: Problems
) -> tuple[pd.DataFrame, list[str]]:
    """Carve what is missing out of the training rows. Also returns the splits that were made."""
    domains = [str(name) for name in source.get("train_domains", [])]
    home = rows[rows["domain"].isin(domains)] if domains else rows
    given = set(home["split"])
    fractions = {s: source[f"{s}_fraction"] for s in ("val", "test") if s not in given}
    pool = home[home["split"].isin(["train", ""])]
    if pool.empty:
        if not problems.errors:
            case = f"found {', '.join(sorted(given)) or 'nothing readable'}"
            problems.error("No training examples", case, "Add a train split, or give no splits.")
        return rows, []
    if min(fractions.values(), default=1) <= 0 or sum(fractions.values()) >= 1:
        case = ", ".join(f"{split}_fraction is {share}" for split, share in fractions.items())
        problems.error("Impossible fractions", case, "Each must be above 0, and their sum below 1.")
        return rows, []

    splits = (
        make_splits(pool, fractions, source["split_seed"]) if fractions else ["train"] * len(pool)
    )
    rows = rows.copy()
    rows.loc[pool.index, "split"] = splits
    empty = [split for split in fractions if split not in splits]
    if empty and not problems.errors:
        groups = pool["group"][pool["group"] != ""].nunique()
        case = f"{len(pool)} examples" + (f" in {groups} groups" if groups else "")
        fix = "Train is filled first: some class needs three or more, in separate groups."
        problems.error(f"Too few examples to make {' and '.join(empty)}", case, fix)
    if source.get("limit", len(SPLITS)) < len(SPLITS):
        problems.error("Too small a `limit`", str(source["limit"]), "Each split needs an example.")
    return rows, [*fractions] if "train" in given else ["train", *fractions]


def _with_folds(rows: pd.DataFrame, folds: int, seed: int, problems: Problems) -> pd.DataFrame:
    pool = rows[rows["split"] != "test"]
    dealt = pd.Series(make_folds(pool, folds, seed), pool.index)
    if dealt.nunique() < folds:
        case = f"{dealt.nunique()} groups outside test for {folds} folds"
        problems.warn("Too few groups to cross-validate; lower `probing.folds`", case)
    return rows.assign(fold=dealt.reindex(rows.index, fill_value=-1))
