"""Other looks for the embedded digits, so that the demo has a shift to adapt to."""

from collections.abc import Callable

import numpy as np

from frozencal.arrays import Array
from frozencal.errors import InputError, did_you_mean

STYLES: dict[str, Callable[[Array], Array]] = {
    "sideways": lambda images: np.rot90(images, axes=(1, 2)).copy(),
}


def restyle(images: Array, style: str) -> Array:
    """Redraw uint8 [N, 8, 8] digits."""
    if style not in STYLES:
        raise InputError(
            f'The digits have no style "{style}"{did_you_mean(style, STYLES)}. '
            f"Set `style` to one of: {', '.join(STYLES)}."
        )
    return STYLES[style](images)
