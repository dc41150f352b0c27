"""How a dataset's images become 8-bit RGB."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rendering:
    """It changes deep (16-bit or float) and multi-band images only."""

    intensity_range: tuple[float, float] | None = None  # the values shown as black and as white
    bands: tuple[int, ...] | None = None  # of a TIFF, from 1: one grey, or red, green and blue


AS_STORED = Rendering()
