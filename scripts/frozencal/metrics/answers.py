"""What a metric sees: one model's probabilities on one set, and what follows for each example."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from frozencal.records.arrays import Array

T = TypeVar("T")


class Answers:
    """`probabilities` are [rows, classes] in float64. The other arrays are [rows]."""

    def __init__(
        self, logits: Array, labels: Array, groups: Array | None = None, bins: int = 15
    ) -> None:
        rows = np.arange(len(labels))
        self.labels, self.groups, self.bins = labels, rows if groups is None else groups, bins
        self.predicted = logits.argmax(axis=1).astype(np.int32)
        self.correct = self.predicted == labels
        # Column-major and in place: the per-class scores read columns, and ImageNet is 400 MB.
        shares = np.array(logits, np.float64, order="F")
        shares -= shares.max(axis=1, keepdims=True)
        true_gap = shares[rows, labels]
        total = np.exp(shares, out=shares).sum(axis=1)
        shares /= total[:, None]
        self.probabilities = shares
        self.confidence = 1 / total
        self.nll = np.log(total) - true_gap
        self.brier = np.einsum("ij,ij->i", shares, shares) - 2 * shares[rows, labels] + 1
        self._shared: dict[object, Any] = {}

    def once(self, function: Callable[["Answers"], T]) -> T:
        """`function(self)`, computed once for all the metrics that need it."""
        if function not in self._shared:
            self._shared[function] = function(self)
        result: T = self._shared[function]
        return result
