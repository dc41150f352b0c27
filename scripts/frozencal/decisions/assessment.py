"""Check decisions against labels."""

import numpy as np

from frozencal.decisions.units import share_interval
from frozencal.records.arrays import Array
from frozencal.records.decisions import Assessment, Decisions


def assess(decisions: Decisions, labels: Array, groups: Array | None = None) -> Assessment:
    """`labels` index the classes. Without `groups` the rows are independent."""
    rows = np.arange(len(labels))
    groups = rows if groups is None else groups
    answered, wrong = ~decisions.abstain, decisions.predicted != labels
    error = low = high = None
    if answered.any():
        error = float(wrong[answered].mean())
        low, high = share_interval(wrong[answered], groups[answered])
    sets, has_flag = decisions.label_sets, decisions.unfamiliarity is not None
    return Assessment(
        images=len(labels),
        accuracy=float((~wrong).mean()),
        answered=int(answered.sum()),
        wrong=int(wrong[answered].sum()),
        share_answered=float(answered.mean()),
        error=error,
        error_low=low,
        error_high=high,
        share_flagged=float(decisions.unfamiliar.mean()) if has_flag else None,
        set_coverage=None if sets is None else float(sets[rows, labels].mean()),
        set_size=None if sets is None else float(sets.sum(axis=1).mean()),
    )
