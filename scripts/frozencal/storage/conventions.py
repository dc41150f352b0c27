"""Rules that several stages must apply alike."""

RESULTS = "results"
CACHE = f"{RESULTS}/cache"

_FEWEST_EXAMPLES_FOR_ECE = 500


def automatic_criterion(validation_examples: int) -> str:
    """What `select_on: auto` means. On few examples ECE is mostly noise."""
    return "ece" if validation_examples >= _FEWEST_EXAMPLES_FOR_ECE else "nll"


def base_class_count(classes: int) -> int:
    """The base classes are the first half, and the new ones the rest."""
    return (classes + 1) // 2
