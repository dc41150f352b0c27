"""Each decomposition against the plain one on all columns."""

import numpy as np
import pytest

from frozencal.spans import principal_axes, span_coordinates


def awkward_rows(seed, shape):
    """Of very different lengths, with a copy and a row of zeros."""
    random = np.random.default_rng(seed)
    rows = random.normal(size=shape) * np.logspace(-1, 1, shape[0])[:, None]
    rows[1], rows[2] = rows[0], 0
    return rows.astype(np.float32)


@pytest.mark.parametrize("factor", [1e-8, 1, 1e8])
@pytest.mark.parametrize("seed", range(3))
def test_span_coordinates_keep_lengths_and_angles(seed, factor):
    rows = awkward_rows(seed, (12, 50))
    found = span_coordinates(rows * np.float32(factor)) / factor
    assert found.shape == (12, 12)
    assert (found.diagonal() > 0).all()
    np.testing.assert_allclose(found @ found.T, rows.astype(float) @ rows.T, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("shape", [(12, 50), (50, 12), (12, 12)])
@pytest.mark.parametrize("seed", range(3))
def test_principal_axes_are_the_singular_vectors(seed, shape):
    rows = awkward_rows(seed, shape)
    _, spreads, expected = np.linalg.svd(rows, full_matrices=False)
    squares, axes = principal_axes(rows, 8)
    np.testing.assert_allclose(squares, spreads**2, rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(np.abs(axes @ expected[:8].T), np.eye(8), atol=1e-4)


def test_rows_that_do_not_vary_have_finite_axes():
    squares, axes = principal_axes(np.zeros((3, 7), np.float32), 8)
    assert not squares.any()
    assert axes.shape == (3, 7)
    assert np.isfinite(axes).all()
