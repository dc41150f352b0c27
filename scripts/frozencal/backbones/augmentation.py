"""CoOp's augmentation, drawn from a generator of its own rather than torch's global one."""

import math

import numpy as np
from PIL import Image

_AREA = (0.08, 1.0)
_ASPECT = (3 / 4, 4 / 3)


def augment(image: Image.Image, size: int, random: np.random.Generator) -> Image.Image:
    """A random resized crop, flipped half of the time."""
    view = image.crop(random_box(*image.size, random)).resize(
        (size, size), Image.Resampling.BICUBIC
    )
    return view.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else view


def random_box(width: int, height: int, random: np.random.Generator) -> tuple[int, int, int, int]:
    """Ten tries, then the largest central box of an allowed shape, as torchvision does."""
    for _ in range(10):
        area = width * height * random.uniform(*_AREA)
        aspect = math.exp(random.uniform(*np.log(_ASPECT)))
        wide, high = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < wide <= width and 0 < high <= height:
            left, top = map(int, random.integers([width - wide + 1, height - high + 1]))
            break
    else:
        wide, high = min(width, round(height * _ASPECT[1])), min(height, round(width / _ASPECT[0]))
        left, top = (width - wide) // 2, (height - high) // 2
    return left, top, left + wide, top + high
