"""What each method would be expected to reach if all had tried equally many configurations."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from math import comb

import numpy as np

from frozencal.analysis.columns import Row
from frozencal.records.selection import SweptConfiguration


def budget_rows(sweep: Sequence[SweptConfiguration]) -> Iterator[Row]:
    """Exact expectations over every subset of each grid, for every size of subset."""
    grids = [list(rows) for _, rows in groupby(sweep, lambda row: (row.variant, row.method))]
    smallest = min((len(grid) for grid in grids), default=0)
    for grid in grids:
        ranked = sorted((row for row in grid if row.eligible), key=lambda row: row.criterion)
        for budget in range(1, len(grid) + 1) if ranked else ():
            # A configuration is chosen if it is drawn and all the others drawn rank below it.
            subsets = comb(len(grid), budget)
            chances = [comb(len(grid) - 1 - r, budget - 1) / subsets for r in range(len(ranked))]
            yield {
                "variant": grid[0].variant,
                "method": grid[0].method,
                "budget": budget,
                "grid_size": len(grid),
                **{
                    f"expected_{name}": np.average(
                        [getattr(row, name) for row in ranked], weights=chances
                    )
                    for name in ("val_ece", "val_nll", "val_accuracy")
                },
                "chance_of_none": comb(len(grid) - len(ranked), budget) / subsets,
                "equal_budget": budget == smallest,
            }
