"""Trained classifiers. Probes and prompts both end as an affine map on image features."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from frozencal.storage.arrays import Array, read_arrays, write_arrays
from frozencal.storage.files import PathLike, Record


@dataclass(frozen=True)
class Head:
    run: Record  # what was trained: method, seed, params, epoch, and variant or shots and lambdas
    weight: Array  # [classes, width] float32, on the first `width` feature columns
    bias: Array  # [classes] float32
    unit_length: bool = False  # features are scaled to length 1 first, as CLIP does
    extras: dict[str, Array] = field(default_factory=dict)  # e.g. a prompt's context vectors

    def logits(self, features: Array) -> Array:
        features = np.asarray(features[:, : self.weight.shape[1]], np.float32)
        if self.unit_length:
            features = features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)
        logits: Array = features @ self.weight.T + self.bias
        return logits


@dataclass(frozen=True)
class Heads:
    heads: Sequence[Head]  # empty if nothing trained to a finite result
    classes: Sequence[str]
    warnings: Sequence[str] = ()


def write_heads(path: PathLike, trained: Heads) -> None:
    arrays = {
        f"{index}/{name}": array
        for index, head in enumerate(trained.heads)
        for name, array in {"weight": head.weight, "bias": head.bias, **head.extras}.items()
    }
    heads = [
        {"run": head.run, "unit_length": head.unit_length, "extras": list(head.extras)}
        for head in trained.heads
    ]
    metadata = {"heads": heads, "classes": [*trained.classes], "warnings": [*trained.warnings]}
    write_arrays(path, "heads", arrays, metadata)


def read_heads(path: PathLike) -> Heads:
    arrays, metadata = read_arrays(path, "heads")
    heads = [
        Head(
            entry["run"],
            arrays[f"{index}/weight"],
            arrays[f"{index}/bias"],
            entry["unit_length"],
            {name: arrays[f"{index}/{name}"] for name in entry["extras"]},
        )
        for index, entry in enumerate(metadata["heads"])
    ]
    return Heads(heads, metadata["classes"], metadata["warnings"])
