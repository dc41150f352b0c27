"""Where encoded images are kept between jobs."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Shards:
    folder: str  # of one backbone
    code: str  # the key of all the code that extracts
    rendering_code: str  # the key of the part that turns an image into the network's input
    # What release 0.1.0 left with the same options: each weights file, and its folder of shards.
    released: dict[str, str] = field(default_factory=dict)
