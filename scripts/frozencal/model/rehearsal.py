"""The damaged copies that a model keeps, so that each new calibrator can judge them again.

They are one array [copies, 2 + classes]: the label, the case, and the head's own logits.
"""

import numpy as np

from frozencal.analysis.results import Outcomes
from frozencal.arrays import Array
from frozencal.calibrators import Calibrator
from frozencal.features import Examples
from frozencal.model.cases import Cases, Pooling, labelled_cases
from frozencal.model.rules import ShareShift, probabilities_of

_USUAL_SHARE = 0.9  # of ordinary images do not look clearly changed


def changed_copies(
    copies: Examples, logits: Array, change: Array, ordinary_change: Array, by_case: bool
) -> Array:
    """Those that clearly look changed. The others say nothing about images that do."""
    cases = labelled_cases(copies)[0] if by_case else Cases(np.arange(len(logits)))
    is_changed = cases.mean(change) > np.quantile(ordinary_change, _USUAL_SHARE)
    return np.column_stack([copies.labels, cases.of_row, logits])[is_changed[cases.of_row]]


def outcomes_of(
    copies: Array | None,
    calibrator: Calibrator | None,
    pooling: Pooling | None,
    shift: ShareShift | None = None,
) -> Outcomes | None:
    """What a model with these parts makes of the copies, or of their cases."""
    if copies is None:
        return None
    (labels, case_of), logits = copies[:, :2].T.astype(np.int64), copies[:, 2:]
    logits = calibrator.apply(logits) if calibrator else logits
    if pooling and len(copies):
        cases = Cases(np.unique(case_of, return_inverse=True)[1])
        labels, logits = labels[cases.first], pooling.logits(logits, cases)
    probabilities = probabilities_of(shift.apply(logits) if shift else logits)
    return Outcomes(labels, np.arange(len(labels)), probabilities.argmax(1), probabilities.max(1))
