"""Checks of the `probing` section."""

from collections.abc import Iterator

from frozencal.config.checks.common import Problem, grid_problems, setting_problems, unknown_names
from frozencal.config.methods import KnownMethods
from frozencal.config.schema import Config

# Of the built-in heads' parameters: whether a value is allowed, and which ones are in words.
_HEAD_RANGES = {
    "diagonal": (lambda value: value in (0, 1), "0 or 1"),
    "shrinkage": (lambda value: 0 < value <= 1, "above 0 and at most 1"),
    "inverse_penalty": (lambda value: value > 0, "above 0"),
}


def probing_problems(config: Config, known: KnownMethods) -> Iterator[Problem]:
    probing, heads = config.probing, known.by_kind["head"]
    yield from setting_problems(config, "probing", probing.settings)
    yield from unknown_names(("probing", "methods"), "method", probing.methods, known.probing)
    for name in sorted(probing.grids.keys() & heads.keys()):
        for parameter, values in probing.grids[name].items():
            allows, expected = _HEAD_RANGES.get(parameter, (None, ""))
            if allows and not heads[name].user_file and not all(map(allows, values)):
                yield ("probing", "grids", name, parameter), f"values should be {expected}"
    # A head brings a default grid, so only an objective can lack values.
    objectives = [name for name in probing.methods if name not in heads]
    yield from grid_problems("probing", probing, objectives, known.probing)
