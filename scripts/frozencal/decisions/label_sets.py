"""Conformal label sets: every class whose probability reaches its floor."""

import numpy as np

from frozencal.decisions.units import conformal_quantile
from frozencal.records.arrays import Array


def fit_set_floors(
    probabilities: Array, labels: Array, groups: Array, coverage: float, per_class: bool
) -> tuple[float, ...]:
    """A floor for each class. With too few rows it is 0, and the class is in every set."""
    of_truth = probabilities[np.arange(len(labels)), labels]

    def floor(rows: Array | slice) -> float:
        return max(0.0, -conformal_quantile(-of_truth[rows], groups[rows], coverage))

    classes = probabilities.shape[1]
    if per_class:
        return tuple(floor(labels == label) for label in range(classes))
    return (floor(slice(None)),) * classes
