"""The manifest: the one table that every source of data becomes."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from frozencal.arrays import read_table, write_table
from frozencal.data.feature_source import FeatureSource
from frozencal.data.rendering import AS_STORED, Rendering
from frozencal.features import Examples
from frozencal.files import PathLike, digest
from frozencal.findings import Finding, pack_findings, unpack_findings

SPLITS = ("train", "val", "test")
HASH_LENGTH = 32  # hexadecimal digits

# What a reader may leave out. `id`, `image` and `label` are always its to give.
_UNSET = {
    "row": -1,
    "hash": "",
    "split": "",
    "group": "",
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
        hashes = [
            shown
            if same_bands and not deep
            else digest([deep or shown, vars(rendering)])[:HASH_LENGTH]
            for shown, deep in zip(self.rows["hash"], self.rows["deep_hash"], strict=True)
        ]
        return replace(self, rows=self.rows.assign(hash=hashes), rendering=rendering)

    def examples(self) -> Examples:
        rows = self.rows
        alone = -1 - np.arange(len(rows))
        groups = np.where(rows["group"] == "", alone, pd.factorize(rows["group"])[0])
        return Examples(
            ids=rows["id"].tolist(),
            labels=rows["label"].to_numpy(np.int64),
            groups=pd.factorize(groups)[0].astype(np.int64),
            folds=rows["fold"].to_numpy(np.int64),
            classes=self.classes,
        )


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
    stored = metadata.pop("rendering", {})  # older manifests have none
    rendering = Rendering(**{name: value and tuple(value) for name, value in stored.items()})
    if metadata.get("feature_source"):
        metadata["feature_source"] = FeatureSource(**metadata["feature_source"])
    return Manifest(table.to_pandas(), rendering=rendering, **metadata)
