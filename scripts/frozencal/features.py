"""The features of one set of images, and their file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from frozencal.arrays import Array, Streamed, pack_texts, read_arrays, unpack_texts, write_arrays
from frozencal.files import PathLike
from frozencal.findings import Finding, pack_findings, unpack_findings

# The features of one set of images.


@dataclass(frozen=True)
class Examples:
    """Which examples a set holds, in order."""

    ids: Sequence[str]
    labels: Array  # [rows] int64, indexing `classes`
    groups: Array  # [rows] int64; an example without a group is alone in one
    folds: Array  # [rows] int64, the cross-validation fold; -1 for test rows
    classes: Sequence[str]  # every class of the dataset by stable id, present here or not
    cases: Sequence[str] = ()  # the user's own groups by name, if any; relatives enlarge `groups`

    def take(self, rows: Array) -> "Examples":
        ids = [self.ids[row] for row in rows]
        taken = Examples(ids, self.labels[rows], self.groups[rows], self.folds[rows], self.classes)
        return replace(taken, cases=[self.cases[row] for row in rows]) if self.cases else taken


@dataclass(frozen=True)
class FeatureSet:
    values: Array  # float32 [rows, width], or [views, rows, width] when augmented
    final_width: int  # columns before this are the final features, the rest the middle ones
    examples: Examples
    class_names: Sequence[str] = ()  # readable, for prompts
    head: tuple[Array, Array] | None = None  # the backbone's own weight and bias on final features
    warnings: Sequence[Finding] = ()
    columns: Sequence[str] = ()  # the features' names, if they came in a table with a header

    def variant(self, name: str) -> Array:
        """The columns that LP-1L or LP-2L sees, as a view."""
        return self.values[..., : self.final_width] if name == "1L" else self.values


def unit_parts(values: Array, final_width: int) -> Array:
    """Scale the final and the middle features of each row to length 1, each on their own."""
    parts = np.hsplit(values, [final_width])
    return np.hstack([p / np.linalg.norm(p, axis=1, keepdims=True).clip(1e-12) for p in parts])


def base_class_count(classes: int) -> int:
    """The base classes are the first half, and the new ones the rest."""
    return (classes + 1) // 2


# The features file.


def pack_examples(examples: Examples, prefix: str = "") -> dict[str, Array]:
    arrays = {
        "ids": pack_texts(examples.ids),
        "labels": np.asarray(examples.labels, np.int64),
        "groups": np.asarray(examples.groups, np.int64),
        "folds": np.asarray(examples.folds, np.int64),
        "classes": pack_texts(examples.classes),
    }
    arrays |= {"cases": pack_texts(examples.cases)} if examples.cases else {}
    return {prefix + name: array for name, array in arrays.items()}


def unpack_examples(arrays: dict[str, Array], prefix: str = "") -> Examples:
    return Examples(
        unpack_texts(arrays[prefix + "ids"]),
        arrays[prefix + "labels"],
        arrays[prefix + "groups"],
        arrays[prefix + "folds"],
        unpack_texts(arrays[prefix + "classes"]),
        cases=unpack_texts(arrays[prefix + "cases"]) if prefix + "cases" in arrays else (),
    )


def write_features(
    path: PathLike,
    values: Array | Streamed,
    final_width: int,
    examples: Examples,
    *,
    class_names: Sequence[str] | None = None,
    head: tuple[Array, Array] | None = None,
    warnings: Sequence[Finding] = (),
    columns: Sequence[str] = (),
    shards: str = "",
) -> None:
    """`shards` is the folder that the values were gathered from."""
    arrays = {"values": values, **pack_examples(examples)}
    if head is not None:
        arrays |= {"head_weight": head[0], "head_bias": head[1]}
    metadata = {
        "final_width": int(final_width),
        "class_names": list(class_names or examples.classes),
        "warnings": pack_findings(warnings),
        "columns": list(columns),
        "shards": shards,
    }
    write_arrays(path, "features", arrays, metadata)


def read_features(path: PathLike) -> FeatureSet:
    arrays, metadata = read_arrays(path, "features")
    metadata.pop("shards", None)
    metadata["warnings"] = unpack_findings(metadata["warnings"])
    head = (arrays["head_weight"], arrays["head_bias"]) if "head_weight" in arrays else None
    return FeatureSet(
        values=arrays["values"], examples=unpack_examples(arrays), head=head, **metadata
    )


def shards_behind(path: PathLike) -> str:
    return str(read_arrays(path, "features", verify=False)[1].get("shards", ""))
