"""The features file."""

from collections.abc import Sequence

import numpy as np

from frozencal.findings import Finding, pack_findings, unpack_findings
from frozencal.records.arrays import Array, Streamed
from frozencal.records.features import Examples, FeatureSet
from frozencal.storage.arrays import pack_texts, read_arrays, unpack_texts, write_arrays
from frozencal.storage.files import PathLike


def pack_examples(examples: Examples, prefix: str = "") -> dict[str, Array]:
    arrays = {
        "ids": pack_texts(examples.ids),
        "labels": np.asarray(examples.labels, np.int64),
        "groups": np.asarray(examples.groups, np.int64),
        "folds": np.asarray(examples.folds, np.int64),
        "classes": pack_texts(examples.classes),
    }
    return {prefix + name: array for name, array in arrays.items()}


def unpack_examples(arrays: dict[str, Array], prefix: str = "") -> Examples:
    return Examples(
        unpack_texts(arrays[prefix + "ids"]),
        arrays[prefix + "labels"],
        arrays[prefix + "groups"],
        arrays[prefix + "folds"],
        unpack_texts(arrays[prefix + "classes"]),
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
