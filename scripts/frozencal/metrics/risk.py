"""The error among the most confident answers."""

import numpy as np

from frozencal.records.arrays import Array


def risk_coverage(confidence: Array, correct: Array) -> tuple[Array, Array, Array]:
    """For each distinct confidence, highest first: it, the examples at or above it, their error."""
    negated, level_of = np.unique(-confidence, return_inverse=True)
    answered = np.bincount(level_of).cumsum()
    return -negated, answered, np.bincount(level_of, ~correct).cumsum() / answered
