"""Accuracy in which every class weighs the same."""

import numpy as np

from frozencal.records.arrays import Array


def mean_recall(labels: Array, correct: Array) -> float:
    """Over the classes that have examples."""
    counts = np.bincount(labels)
    return float((np.bincount(labels, correct)[counts > 0] / counts[counts > 0]).mean())
