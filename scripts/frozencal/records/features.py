"""The features of one set of images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from frozencal.findings import Finding
from frozencal.records.arrays import Array


@dataclass(frozen=True)
class Examples:
    """Which examples a set holds, in order."""

    ids: Sequence[str]
    labels: Array  # [rows] int64, indexing `classes`
    groups: Array  # [rows] int64; an example without a group is alone in one
    folds: Array  # [rows] int64, the cross-validation fold; -1 for test rows
    classes: Sequence[str]  # every class of the dataset by stable id, present here or not

    def take(self, rows: Array) -> "Examples":
        ids = [self.ids[row] for row in rows]
        return Examples(ids, self.labels[rows], self.groups[rows], self.folds[rows], self.classes)


@dataclass(frozen=True)
class FeatureSet:
    values: Array  # float32 [rows, width], or [views, rows, width] when augmented
    final_width: int  # columns before this are the final features, the rest the middle ones
    examples: Examples
    class_names: Sequence[str] = ()  # readable, for prompts
    head: tuple[Array, Array] | None = None  # the backbone's own weight and bias on final features
    warnings: Sequence[Finding] = ()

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
