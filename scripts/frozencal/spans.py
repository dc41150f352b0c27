"""Decompositions whose matrices are square in the smaller of rows and width.

Few rows span few directions, however wide they are, and their inner products (the Gram matrix)
say all that there is to know within that span.
"""

import numpy as np
from scipy.linalg import cholesky, eigh

from frozencal.arrays import Array

# Each row is lengthened by this share, along a direction of its own. Copies of a row, and rows
# that sum to 0, would otherwise leave the Gram matrix singular.
_OWN_SHARE = 1e-6
_LEAST_SQUARE = 1e-30


def span_coordinates(rows: Array) -> Array:
    """From [rows, width] to [rows, rows] at the same lengths and angles, in float64.

    The result is lower triangular, and has an inverse.
    """
    gram = _inner_products(rows)
    np.fill_diagonal(gram, gram.diagonal() * (1 + _OWN_SHARE) + _LEAST_SQUARE)
    coordinates: Array = cholesky(gram, lower=True, overwrite_a=True)
    return coordinates


def principal_axes(rows: Array, most: int) -> tuple[Array, Array]:
    """The sum of squares along each axis, largest first, and the first `most` axes [axes, width].

    An axis along which the rows do not vary is arbitrary.
    """
    is_wide = len(rows) < rows.shape[1]
    squares, vectors = eigh(_inner_products(rows if is_wide else rows.T), driver="evd")
    axes = vectors.T[::-1][:most].astype(rows.dtype)
    if is_wide:
        axes = axes @ rows
        axes /= np.linalg.norm(axes, axis=1, keepdims=True).clip(1e-12)
    return squares[::-1].clip(0).astype(rows.dtype), axes


def _inner_products(rows: Array) -> Array:
    """In float64, since squaring would lose the small directions of float32 rows."""
    precise = rows.astype(np.float64)
    products: Array = precise @ precise.T
    return products
