"""Trained heads. However it was fitted, a head is an affine map on image features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from frozencal.findings import Finding
from frozencal.records.arrays import Array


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
