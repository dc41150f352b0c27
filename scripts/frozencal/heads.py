"""Trained heads and their file. However it was fitted, a head is an affine map on features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from frozencal.arrays import Array, read_arrays, write_arrays
from frozencal.files import PathLike, from_plain, to_plain
from frozencal.findings import Finding, pack_findings, unpack_findings

# Trained heads. However it was fitted, a head is an affine map on image features.


@dataclass(frozen=True, kw_only=True)
class Run:
    """How one head was trained."""

    method: str
    seed: int
    params: Mapping[str, float] = field(default_factory=dict)
    epoch: int = 0  # 0 for a method without epochs
    variant: str = ""  # of a probe: 1L or 2L
    fold: int | None = None  # the fold that a probe held out
    shots: int | None = None  # of a prompt or a few-shot head


@dataclass(frozen=True)
class Head:
    run: Run
    weight: Array  # [classes, width] float32, on the first `width` feature columns
    bias: Array  # [classes] float32
    unit_length: bool = False  # features are scaled to length 1 first, as CLIP does
    extras: Mapping[str, Array] = field(default_factory=dict)  # e.g. a prompt's context vectors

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
    warnings: Sequence[Finding] = ()


# The heads file.


def write_heads(path: PathLike, trained: Heads) -> None:
    arrays = {
        f"{index}/{name}": array
        for index, head in enumerate(trained.heads)
        for name, array in {"weight": head.weight, "bias": head.bias, **head.extras}.items()
    }
    heads = [
        {"run": to_plain(head.run), "unit_length": head.unit_length, "extras": list(head.extras)}
        for head in trained.heads
    ]
    metadata = {
        "heads": heads,
        "classes": [*trained.classes],
        "warnings": pack_findings(trained.warnings),
    }
    write_arrays(path, "heads", arrays, metadata)


def read_heads(path: PathLike) -> Heads:
    arrays, metadata = read_arrays(path, "heads")
    heads = [
        Head(
            from_plain(Run, entry["run"], path),
            arrays[f"{index}/weight"],
            arrays[f"{index}/bias"],
            entry["unit_length"],
            {name: arrays[f"{index}/{name}"] for name in entry["extras"]},
        )
        for index, entry in enumerate(metadata["heads"])
    ]
    return Heads(heads, metadata["classes"], unpack_findings(metadata["warnings"]))
