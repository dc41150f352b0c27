from itertools import combinations

import numpy as np
import pytest

from frozencal.probing.selection import SweptConfiguration
from frozencal.report.tables import budget_rows


def swept(method, ece, nll, eligible=True):
    return SweptConfiguration(
        "1L", method, "{}", 0.9, 0.9, ece, nll, 0.1, eligible, False, "", "nll"
    )


def test_equal_budget_expectations_equal_trying_every_subset():
    ece, nll = np.random.default_rng(0).random((2, 6))
    sweep = [swept("ce", 0.1, 0.1)] * 3 + [swept("v1", ece[i], nll[i], i >= 2) for i in range(6)]
    rows = [row for row in budget_rows(sweep) if row["method"] == "v1"]
    assert [row["budget"] for row in rows if row["equal_budget"]] == [3]
    for budget, row in zip(range(1, 7), rows, strict=True):
        usable = [[i for i in subset if i >= 2] for subset in combinations(range(6), budget)]
        picks = [min(subset, key=nll.__getitem__) for subset in usable if subset]
        assert row["expected_val_ece"] == pytest.approx(ece[picks].mean())
        assert row["chance_of_none"] == pytest.approx(1 - len(picks) / len(usable))
