"""The configurations that a grid stands for."""

import itertools

from frozencal.records.recipe import Grid


def grid_points(grid: Grid) -> list[dict[str, float]]:
    """Every combination of the grid's values, with the keys in sorted order."""
    keys = sorted(grid)
    combinations = itertools.product(*(grid[key] for key in keys))
    return [dict(zip(keys, values, strict=True)) for values in combinations]
