"""PyTorch may change a private kernel in any release, so each is tried once before it is used."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor


def still_works(name: str, example: Callable[[], Tensor], expected: Tensor) -> bool:
    """Whether `example` runs, and gives what the plain code gave."""
    try:
        if torch.allclose(example(), expected):
            return True
        problem = "gives another result"
    except (AttributeError, RuntimeError, TypeError) as error:
        problem = f"fails with {type(error).__name__}"
    warnings.warn(
        f"In PyTorch {torch.__version__}, {name} {problem}. Slower code is used in its place.",
        stacklevel=2,
    )
    return False
