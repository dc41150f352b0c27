"""Which validation score early stopping and selection minimise."""

from typing import Any

_FEWEST_EXAMPLES_FOR_ECE = 500
_FAR_LESS_ACCURATE = 0.03


def automatic_criterion(validation_examples: int) -> str:
    """What `select_on: auto` means. On few examples ECE is mostly noise."""
    return "ece" if validation_examples >= _FEWEST_EXAMPLES_FOR_ECE else "nll"


def far_less_accurate(accuracy: Any, best: Any) -> Any:
    """ECE can be low for a model that is often wrong, so selection by it passes over these."""
    return accuracy < best - _FAR_LESS_ACCURATE
