"""Checks of the `probing` section."""

from collections.abc import Iterator

from frozencal.config.checks.common import Problem, grid_problems, setting_problems, unknown_names
from frozencal.config.methods import KnownMethods
from frozencal.config.schema import Config


def probing_problems(config: Config, known: KnownMethods) -> Iterator[Problem]:
    probing = config.probing
    yield from setting_problems(config, "probing", probing.settings)
    yield from unknown_names(("probing", "methods"), "method", probing.methods, known.probing)
    yield from grid_problems("probing", probing, probing.methods, known.probing)
