"""The damaged copies that a model keeps, so that each new calibrator can judge them again.

They are one array [copies, 3 + classes]: the label, the case, the unfamiliarity, and the head's own
logits.
"""

from dataclasses import replace

import numpy as np

from frozencal.arrays import Array
from frozencal.calibrators import Calibrator
from frozencal.model.cases import Cases, Pooling
from frozencal.model.change import USUAL_SHARE
from frozencal.model.rules import HeldOut, ShareShift


def changed_copies(copies: HeldOut, cases: Cases, ordinary_change: Array) -> Array:
    """Those that clearly look changed. The others say nothing about images that do."""
    assert copies.change is not None
    is_changed = cases.mean(copies.change) > np.quantile(ordinary_change, USUAL_SHARE)
    scores = np.zeros(len(copies.labels)) if copies.unfamiliarity is None else copies.unfamiliarity
    columns = [copies.labels, cases.of_row, scores, copies.logits]
    return np.column_stack(columns)[is_changed[cases.of_row]]


def as_familiar(copies: Array | None) -> Array | None:
    """For a flag with another reference, against which the copies' scores do not hold."""
    return None if copies is None else np.where(np.arange(copies.shape[1]) == 2, 0, copies)


def calibrated_copies(
    copies: Array | None,
    calibrator: Calibrator | None,
    pooling: Pooling | None,
    shift: ShareShift | None = None,
) -> HeldOut | None:
    """What a model with these parts makes of the copies, or of their cases."""
    if copies is None:
        return None
    (labels, case_of), logits = copies[:, :2].T.astype(np.int64), copies[:, 3:]
    logits = calibrator.apply(logits) if calibrator else logits
    rows = HeldOut(logits, labels, case_of, unfamiliarity=copies[:, 2])
    if pooling and len(copies):
        rows = pooling.rows(rows, Cases(np.unique(case_of, return_inverse=True)[1]))
    return replace(rows, logits=shift.apply(rows.logits)) if shift else rows
