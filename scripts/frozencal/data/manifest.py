"""The manifest: the one table that every source of data becomes, and selecting its rows."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from frozencal.arrays import Array, read_table, write_table
from frozencal.data.images import AS_STORED, Rendering
from frozencal.data.source import FeatureSource
from frozencal.errors import SHOWN, InputError
from frozencal.features import Examples, base_class_count
from frozencal.files import PathLike, digest, from_plain
from frozencal.findings import Finding, pack_findings, unpack_findings

SPLITS = ("train", "val", "test")
HASH_LENGTH = 32  # hexadecimal digits

# What a reader may leave out. `id`, `image` and `label` are always its to give.
_UNSET = {
    "row": -1,
    "hash": "",
    "split": "",
    "group": "",
    "family": "",
    "domain": "",
    "fold": -1,
    "deep_hash": "",
}


@dataclass(frozen=True)
class Manifest:
    """A dataset, one row an example.

    | Column | Content |
    |---|---|
    | id | unique and stable, such as `cat/001.jpg` |
    | image, row | an image file and -1, or a packed store and the row in it |
    | hash | of the image's content, as `rendering` shows it |
    | deep_hash | of the stored values of an image that a rendering can change, else "" |
    | label | index into `classes` |
    | split | train, val or test |
    | group, domain | "" where there is none |
    | family | the name of a group that relatives in the data make or enlarge, else "" |
    | fold | cross-validation fold of a train or val row, else -1 |
    """

    rows: pd.DataFrame
    classes: list[str]  # stable ids, unique: folder names, labels as written, WordNet ids
    class_names: list[str]  # readable, for prompts; two may be the same
    warnings: list[Finding] = field(default_factory=list)
    made_splits: list[str] = field(default_factory=list)  # splits that the source did not give
    rendering: Rendering = AS_STORED
    feature_source: FeatureSource | None = None  # if the rows are not images

    def __post_init__(self) -> None:
        missing = {name: value for name, value in _UNSET.items() if name not in self.rows}
        object.__setattr__(self, "rows", self.rows.assign(**missing).reset_index(drop=True))

    def with_rows(self, rows: pd.DataFrame, *warnings: Finding) -> "Manifest":
        return replace(self, rows=rows, warnings=[*self.warnings, *warnings])

    def rendered_as(self, rendering: Rendering) -> "Manifest":
        """These images as another dataset's rendering shows them, for a model trained on that."""
        if rendering == self.rendering:
            return self
        same_bands = rendering.bands == self.rendering.bands  # which apply to 8-bit TIFFs too
        keyed = {"intensity_range": rendering.intensity_range, "bands": rendering.bands}
        hashes = [
            shown if same_bands and not deep else digest([deep or shown, keyed])[:HASH_LENGTH]
            for shown, deep in zip(self.rows["hash"], self.rows["deep_hash"], strict=True)
        ]
        return replace(self, rows=self.rows.assign(hash=hashes), rendering=rendering)

    def examples(self) -> Examples:
        rows = self.rows
        alone = -1 - np.arange(len(rows))
        names = unit_names(rows)
        groups = np.where(names == "", alone, pd.factorize(names)[0])
        return Examples(
            ids=rows["id"].tolist(),
            labels=rows["label"].to_numpy(np.int64),
            groups=pd.factorize(groups)[0].astype(np.int64),
            folds=rows["fold"].to_numpy(np.int64),
            classes=self.classes,
            cases=rows["group"].tolist() if (rows["group"] != "").any() else (),
        )


def unit_names(rows: pd.DataFrame) -> pd.Series:
    """What each row counts as one with: its family, or else its group. "" if it is alone."""
    families = rows.get("family", pd.Series("", rows.index))
    return families.where(families != "", rows["group"])


def write_manifest(path: PathLike, manifest: Manifest) -> None:
    metadata = {name: value for name, value in vars(manifest).items() if name != "rows"}
    metadata["warnings"] = pack_findings(manifest.warnings)
    metadata["rendering"] = vars(manifest.rendering)
    metadata["feature_source"] = manifest.feature_source and vars(manifest.feature_source)
    table = pa.Table.from_pandas(manifest.rows, preserve_index=False)
    write_table(path, "manifest", table, metadata)


def read_manifest(path: PathLike) -> Manifest:
    table, metadata = read_table(path, "manifest")
    metadata["warnings"] = unpack_findings(metadata["warnings"])
    rendering = from_plain(Rendering, metadata.pop("rendering"), path)
    if metadata.get("feature_source"):
        metadata["feature_source"] = FeatureSource(**metadata["feature_source"])
    return Manifest(table.to_pandas(), rendering=rendering, **metadata)


# Selecting a manifest's rows: splits, domains, base classes and shots.


@dataclass(frozen=True, kw_only=True)
class RowSelection:
    """The keywords of `select_rows`, as a job is given them."""

    splits: Sequence[str]
    domains: Sequence[str] | None = None
    exclude_domains: Sequence[str] | None = None
    base_classes: bool = False
    shots: int | None = None
    seed: int | None = None
    at_most: int | None = None
    whole_groups: bool = False  # `at_most` cuts no group but the last
    unseen: bool = False


def lottery(keys: Iterable[str], seed: object) -> Array:
    """A random number for each key that depends on that key and the seed alone."""
    digests = (hashlib.blake2b(f"{seed}:{key}".encode(), digest_size=8).digest() for key in keys)
    return np.frombuffer(b"".join(digests), "<u8")


def select_rows(
    manifest: Manifest,
    *,
    splits: Sequence[str],
    domains: Sequence[str] | None = None,
    exclude_domains: Sequence[str] | None = None,
    base_classes: bool = False,
    shots: int | None = None,
    seed: int | None = None,
    at_most: int | None = None,
    whole_groups: bool = False,
    unseen: bool = False,
) -> Manifest:
    """Keep the matching rows, in order. With one seed, fewer shots are a subset of more.

    `unseen` leaves out those whose family or group has a train or val row that is not selected.
    """
    rows = manifest.rows
    classes = manifest.classes
    if base_classes:
        classes = classes[: base_class_count(len(classes))]
    keep = rows["split"].isin(splits) & (rows["label"] < len(classes))
    if domains is not None:
        keep &= rows["domain"].isin(domains)
    keep &= ~rows["domain"].isin(exclude_domains or [])

    warnings = []
    if unseen:
        units = unit_names(rows)
        is_seen = keep & (units != "") & units.isin(units[~keep & (rows["split"] != "test")])
        if seen := rows["id"][is_seen].tolist():
            warnings.append(Finding("relatives_not_scored", count=len(seen), cases=seen[:SHOWN]))
        keep &= ~is_seen
    rows = rows[keep]
    if shots is not None:
        shuffled = rows.iloc[np.argsort(lottery(rows["id"], f"shots{seed}"))]
        rows = shuffled.groupby("label").head(shots).sort_index()
        counts = np.bincount(rows["label"], minlength=len(classes))
        if short := {name: n for name, n in zip(classes, counts, strict=True) if n < shots}:
            warnings.append(
                Finding("few_shots", shots=shots, is_training="train" in splits, counts=short)
            )
    if at_most is not None:
        keys = rows["group"].where((rows["group"] != "") & whole_groups, rows["id"])
        rows = rows.iloc[np.sort(np.argsort(lottery(keys, "sample"), kind="stable")[:at_most])]
    if rows.empty:
        where = f" in {', '.join(domains)}" if domains else ""
        where += f" outside {', '.join(exclude_domains)}" if exclude_domains else ""
        where += " of the base classes" if base_classes else ""
        raise InputError(
            f"The dataset has no {' or '.join(splits)} images{where}. "
            "Check its splits, domains and limit."
        )
    return manifest.with_rows(rows, *warnings)
