"""The decorator that declares a metric. Each becomes a column of the tables."""

from collections.abc import Callable
from typing import Any

from frozencal.methods.registry import Registry
from frozencal.metrics.answers import Answers
from frozencal.records.methods import Role

Metric = Callable[[Answers], float | None]

METRICS: Registry[Metric] = Registry("metric")


def metric(function: Metric | None = None, *, title: str = "", role: Role = "other") -> Any:
    """Declare `function(answers)`, which returns a number, or None where it is undefined."""

    def register(function: Metric) -> Metric:
        METRICS.add(function.__name__, function)
        return function

    return register(function) if function else register


def score(answers: Answers) -> dict[str, float | None]:
    """Every metric."""
    return {name: function(answers) for name, function in METRICS.items()}
