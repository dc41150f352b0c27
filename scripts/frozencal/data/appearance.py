"""How an image looks, in a few numbers that change little in a copy or in the next frame.

Splits are made before any backbone runs, so the search for relatives compares these. They also
know less of meaning than a backbone does: two poodles are not alike here, and two frames are.
"""

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from frozencal.arrays import Array
from frozencal.relatives import SKETCH_WIDTH, sketch

_SIDE = 32
_FREQUENCIES = 11
_WINDOW = np.sqrt(np.outer(*2 * [np.hanning(_SIDE + 2)[1:-1]]))  # a crop changes the rim most
_RADIUS = np.hypot(*np.meshgrid(*2 * [np.fft.fftfreq(_SIDE)]))
# In this order, mirroring an image reverses the directions.
_DIRECTIONS = (np.arange(8)[:, None, None] + 2.5) * np.pi / 4
_CELLS = np.exp(-0.5 * ((np.arange(_SIDE) - np.linspace(3.5, 27.5, 4)[:, None]) / 4) ** 2)
_COLOUR_BINS = np.arange(7) + 0.25
_COLOUR_WEIGHT = 0.45  # photos differ about twice as much in colour as in the other two parts


def appearance(picture: Image.Image) -> Array:
    """Of an RGB image. Brightness and mirroring do not count, and noise and shifts hardly."""
    pixels = np.asarray(picture.resize((_SIDE, _SIDE), Image.Resampling.BOX), np.float64)
    if (pixels == pixels[0, 0]).all():  # one plain colour is like nothing but itself
        random = np.random.default_rng(pixels[0, 0].astype(int))
        return random.standard_normal(SKETCH_WIDTH, np.float32) / SKETCH_WIDTH**0.5
    pixels /= max(pixels.mean(), 1)
    grey = pixels.mean(axis=2)
    parts = [_unit(_spectrum(grey)), _unit(_edges(grey)), _COLOUR_WEIGHT * _unit(_colours(pixels))]
    point: Array = sketch(np.concatenate(parts)[None]).ravel()
    return point


def _spectrum(grey: Array) -> Array:
    """The strength of each wave, which a shift leaves as it is."""
    waves = np.fft.fft2((grey - np.average(grey, weights=_WINDOW)) * _WINDOW)
    strengths = np.sqrt(gaussian_filter(np.abs(waves) * _RADIUS, 0.7, mode="wrap"))
    low = np.arange(_FREQUENCIES)
    return _either_way(strengths[low, :_FREQUENCIES], strengths[-low, :_FREQUENCIES])


def _edges(grey: Array) -> Array:
    """A histogram of oriented gradients, in 4 x 4 wide cells."""
    down, right = np.gradient(gaussian_filter(grey, 0.6))
    along = right * np.cos(_DIRECTIONS) + down * np.sin(_DIRECTIONS)
    cells = np.sqrt(_CELLS @ (along - 0.6 * np.hypot(down, right)).clip(0) @ _CELLS.T)
    return _either_way(cells[:4], cells[:3:-1, :, ::-1])


def _colours(pixels: Array) -> Array:
    """A smooth histogram of lightness, red against green, and yellow against blue."""
    red, green, blue = pixels.reshape(-1, 3).T
    axes = [red + green + blue, 8 * (red - green) + 3.5, 4 * (red + green) - 8 * blue + 3.5]
    light, first, second = np.exp(-3.5 * (np.clip(axes, 0, 6.5)[..., None] - _COLOUR_BINS) ** 2)
    hues = (first[:, :, None] * second[:, None]).reshape(len(red), -1)
    histogram: Array = np.sqrt((light.T * _WINDOW.ravel()) @ hues)
    return histogram


def _either_way(values: Array, mirrored: Array) -> Array:
    return np.stack([values + mirrored, np.abs(values - mirrored)])


def _unit(values: Array) -> Array:
    return values.ravel() / max(float(np.linalg.norm(values)), 1e-3)
