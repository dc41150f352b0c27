"""Temperature scaling, solved to convergence."""

import math

import numpy as np

from frozencal.findings import Finding
from frozencal.records.arrays import Array

LOWEST, HIGHEST = 1e-3, 1e2
NEGLIGIBLE_EXPONENT = -60.0  # exp() of less gives subnormal floats, which are slow
_TOLERANCE = 1e-4  # a Newton step this small leaves an error of about its square


def best_temperature(
    logits: Array, labels: Array, start: float = 1.0
) -> tuple[float, Finding | None]:
    """Return the T that minimises the NLL of `logits / T`, and perhaps a warning."""
    gaps = np.subtract(logits, logits.max(axis=1, keepdims=True), order="F")
    rows = np.arange(len(labels))
    true_gap = float(gaps[rows, labels].mean(dtype=np.float64))
    if true_gap == 0:
        # NLL falls all the way to T = 0. Like Platt, expect one error in n + 2 examples instead.
        runner_up = np.partition(gaps, -2, axis=1)[:, -2]
        if not runner_up.any():
            return 1.0, None  # each row's top logits are tied, so no answer is right or wrong
        expected_gap = float(runner_up.mean(dtype=np.float64)) / (len(labels) + 2)
        return min(1.0, _solve(gaps, expected_gap, start)), Finding("no_validation_error")
    temperature = _solve(gaps, true_gap, start)
    if math.isclose(temperature, HIGHEST, rel_tol=1e-3):
        return HIGHEST, Finding("temperature_at_upper_bound", bound=HIGHEST)
    if math.isclose(temperature, LOWEST, rel_tol=1e-3):
        return LOWEST, Finding("temperature_at_lower_bound", bound=LOWEST)
    return temperature, None


def _solve(gaps: Array, target: float, start: float) -> float:
    """Find the T at which the mean expected logit is `target`: there the NLL's slope is 0.

    NLL is convex in 1 / T, so Newton's method is safe once it falls back on bisection.
    """
    low, high, inverse = 1 / HIGHEST, 1 / LOWEST, 1 / start
    weights = np.empty_like(gaps)
    while high / low > 1 + _TOLERANCE**2:
        np.multiply(gaps, inverse, out=weights)
        np.exp(np.maximum(weights, NEGLIGIBLE_EXPONENT, out=weights), out=weights)
        total = weights.sum(axis=1)
        weights *= gaps
        mean = weights.sum(axis=1) / total
        variance = np.einsum("ij,ij->i", weights, gaps) / total - mean**2
        slope = float(mean.mean(dtype=np.float64)) - target
        if slope == 0:
            break
        low, high = (low, inverse) if slope > 0 else (inverse, high)
        step = slope / max(float(variance.mean(dtype=np.float64)), 1e-300)
        if abs(step) < _TOLERANCE * inverse:
            return 1 / (inverse - step)
        inverse = inverse - step if low < inverse - step < high else math.sqrt(low * high)
    return 1 / inverse


def nll_and_residuals(logits: Array, labels: Array) -> tuple[float, Array]:
    """Summed NLL and its gradient, which overwrites `logits`."""
    rows = np.arange(len(labels))
    logits -= logits.max(axis=1, keepdims=True)
    true_gaps = logits[rows, labels]
    total = np.exp(np.maximum(logits, NEGLIGIBLE_EXPONENT, out=logits), out=logits).sum(axis=1)
    logits /= total[:, None]
    logits[rows, labels] -= 1
    return float((np.log(total) - true_gaps).sum(dtype=np.float64)), logits
