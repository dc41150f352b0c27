"""Distance-aware calibration (Wang et al. 2024), for classes that a prompt never trained on.

It needs no labels: it compares where the classes' text vectors lie before and after tuning.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from frozencal.calibrators.registry import Calibrator, LabelledLogits, calibrator
from frozencal.records.arrays import Array
from frozencal.records.features import base_class_count
from frozencal.records.heads import Head

NEIGHBOURS = 5


@calibrator(name="dac", title="Distance-aware calibration")
@dataclass(frozen=True)
class DistanceAware(Calibrator):
    """Lowers confidence in a new class if tuning moved it from the base classes, else raises it."""

    needs_new_classes: ClassVar[bool] = True

    drift: Array  # [classes], from `text_drift`

    @classmethod
    def fit(cls, rows: LabelledLogits) -> Self:
        """Labelled rows are of base classes, whose logits stay as they are."""
        return cls(np.zeros(rows.logits.shape[1]))

    def with_drift(self, drift: Array) -> Self:
        return replace(self, drift=drift)

    def apply(self, logits: Array) -> Array:
        factors = np.exp(self.drift).astype(logits.dtype)
        scaled: Array = logits * factors[logits.argmax(axis=1), None]
        return scaled


def text_drift(zero_shot: Head, tuned: Head) -> Array | None:
    """How much nearer each class came to its nearest base classes, or None if no prompt was tuned.

    It is 0 for the base classes themselves.
    """
    if "context" not in tuned.extras:
        return None
    return _distance_to_base(zero_shot.weight) - _distance_to_base(tuned.weight)


def _distance_to_base(vectors: Array) -> Array:
    base = base_class_count(len(vectors))
    unit = vectors / np.linalg.norm(vectors.astype(np.float64), axis=1, keepdims=True)
    distances = np.sqrt((2 - 2 * unit[base:] @ unit[:base].T).clip(0))
    nearest = np.sort(distances, axis=1)[:, :NEIGHBOURS]
    return np.concatenate([np.zeros(base), nearest.mean(axis=1)])
