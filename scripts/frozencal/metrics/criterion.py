"""Which validation score early stopping and selection minimise."""

_FEWEST_EXAMPLES_FOR_ECE = 500


def automatic_criterion(validation_examples: int) -> str:
    """What `select_on: auto` means. On few examples ECE is mostly noise."""
    return "ece" if validation_examples >= _FEWEST_EXAMPLES_FOR_ECE else "nll"
