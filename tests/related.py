"""Copies, bursts and clips of one picture, for tests and benchmarks of the search for relatives."""

import numpy as np
from PIL import Image


def _moved(pixels, shift, zoom=1.0, degrees=0.0):
    """`shift` is a share of the side. What comes into view is the picture's reflection."""
    side, angle = len(pixels), np.radians(degrees)
    padded = Image.fromarray(np.pad(pixels, [(side // 2,) * 2] * 2 + [(0, 0)], "reflect"))
    cos, sin = zoom * np.cos(angle), zoom * np.sin(angle)
    x, y = side * (1 + np.asarray(shift) - np.array([cos + sin, cos - sin]) / 2)
    matrix = cos, sin, x, -sin, cos, y
    moved = padded.transform(
        (side, side), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR
    )
    return np.array(moved)


def _exposed(pixels, random, change):
    lit = pixels * random.uniform(1 - change, 1 + change) + random.normal(0, 5, pixels.shape)
    return lit.round().clip(0, 255).astype(np.uint8)


def near_copies(pixels, random, count=3):
    """The picture, and copies that are at once mirrored or not, cropped, turned and relit."""
    yield pixels
    for _ in range(count - 1):
        mirrored, shift = pixels[:, :: random.choice([-1, 1])], random.uniform(-0.06, 0.06, 2)
        moved = _moved(mirrored, shift, random.uniform(0.85, 1), random.uniform(-8, 8))
        yield _exposed(moved, random, 0.3)


def burst(pixels, random, count=5):
    """The camera shakes, and something a fifth of the picture wide moves through it."""
    colour, size = random.integers(256, size=3), len(pixels) // 5
    for _ in range(count):
        shot = _moved(pixels, random.uniform(-0.05, 0.05, 2))
        top, left = random.integers(len(pixels) - size, size=2)
        shot[top : top + size, left : left + size] = colour
        yield _exposed(shot, random, 0.1)


def clip(pixels, random, count=8):
    """The camera pans by up to a third of the picture, and zooms in."""
    pan = random.uniform(-0.33, 0.33, 2)
    for time in np.linspace(0, 1, count):
        yield _exposed(_moved(pixels, (time - 0.5) * pan, 1 - 0.2 * time), random, 0.05)


def scene(random, side=48):
    """A made-up picture of soft patches in a few colours."""
    palette = random.integers(256, size=(4, 3), dtype=np.uint8)
    patches = Image.fromarray(palette[random.integers(4, size=(7, 7))])
    return np.asarray(patches.resize((side, side), Image.Resampling.BICUBIC))


def cases(sizes, random, width=64, noise=0.2, classes=2):
    """Rows around a centre for each case, their labels, which follow the case alone, and cases."""
    case = np.arange(len(sizes)).repeat(sizes)
    values = random.normal(size=(len(sizes), width))[case]
    return values + noise * random.normal(size=values.shape), case % classes, case


def is_same_grouping(first, second):
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))
