"""Decisions as the table that users get."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from frozencal.records.decisions import Decisions


def decision_table(decisions: Decisions, classes: Sequence[object]) -> pd.DataFrame:
    """An image that is both unfamiliar and of low confidence has the reason "unfamiliar"."""
    names, sets = np.array(classes, object), decisions.label_sets
    causes = [decisions.unfamiliar, decisions.unsure]
    reasons = ["unfamiliar", "low confidence" if decisions.has_threshold else "no threshold"]
    return pd.DataFrame(
        {
            "label": names[decisions.predicted].tolist(),
            "confidence": decisions.confidence,
            "abstain": decisions.abstain,
            "unfamiliar": decisions.unfamiliar,
            "reason": np.select(causes, reasons, "").tolist(),
            "label_set": None if sets is None else [names[row].tolist() for row in sets],
        }
    )
