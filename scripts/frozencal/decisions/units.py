"""Statistics in which a group of related images counts as one unit."""

import numpy as np
from scipy.special import betaincinv

from frozencal.records.arrays import Array

_ROUNDING = 1e-9


def running_units(groups: Array) -> Array:
    """How many independent images the first 1, 2, ... rows are worth.

    A group's images are assumed to be right or wrong together, which is the worst case. This is
    Kish's effective size: the number of groups if they are equally large, and fewer otherwise.
    """
    order = np.argsort(groups, kind="stable")
    earlier_in_group = np.empty(len(groups))
    earlier_in_group[order] = np.arange(len(groups)) - groups[order].searchsorted(groups[order])
    squared_sizes = np.cumsum(2 * earlier_in_group + 1)
    units: Array = np.arange(1.0, len(groups) + 1) ** 2 / squared_sizes
    return units


def share_interval(hits: Array, groups: Array) -> tuple[float, float]:
    """The 95% Clopper-Pearson interval for the share of `hits` that are true."""
    units = running_units(groups)[-1]
    some, rest = units * hits.mean(), units * (1 - hits.mean())
    low = betaincinv(some, rest + 1, 0.025) if some else 0.0
    high = betaincinv(some + 1, rest, 0.975) if rest else 1.0
    return float(low), float(high)


def conformal_quantile(scores: Array, groups: Array, share: float) -> float:
    """The score that a new group's image stays at or under with probability `share`.

    Without groups it is the ceil((n + 1) * share)-th smallest. It is infinite for too few rows.
    """
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.argsort(scores)
    units_so_far = np.cumsum(1 / sizes[group_of[order]])
    rank = units_so_far.searchsorted((len(sizes) + 1) * share - _ROUNDING)
    return float(scores[order[rank]]) if rank < len(scores) else np.inf
