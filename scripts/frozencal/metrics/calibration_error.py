"""Top-label calibration errors, and what sampling noise alone would make of them."""

import numpy as np
from scipy.special import erf

from frozencal.records.arrays import Array

_FLOOR_DRAWS = 2000


def bin_edges(bins: int) -> Array:
    return np.arange(bins + 1) / bins


def bin_of(confidence: Array, bins: int) -> Array:
    """Equal-width bins (low, high]. Confidence 1 is in the last, and 0 in the first."""
    return np.searchsorted(bin_edges(bins)[1:-1], confidence, side="left")


def _binned_error(bin_index: Array, confidence: Array, correct: Array) -> float:
    residuals = correct - np.asarray(confidence, np.float64)
    return float(np.abs(np.bincount(bin_index, residuals)).sum() / len(residuals))


def ece(confidence: Array, correct: Array, bins: int) -> float:
    return _binned_error(bin_of(confidence, bins), confidence, correct)


def equal_mass_ece(confidence: Array, correct: Array, bins: int) -> float:
    """Edges are quantiles, so equal confidences share a bin and the rows' order is irrelevant."""
    edges = np.quantile(confidence, bin_edges(bins)[1:-1])
    return _binned_error(np.searchsorted(edges, confidence, side="left"), confidence, correct)


def debiased_ece(confidence: Array, correct: Array, bins: int) -> float:
    """ECE less its bootstrap bias: the rise expected if each bin's hits were drawn again."""
    bin_index = bin_of(confidence, bins)
    counts, hits = np.bincount(bin_index), np.bincount(bin_index, correct)
    gaps = np.abs(hits - np.bincount(bin_index, confidence))
    spread = np.sqrt(2 * hits * (counts - hits) / counts.clip(1)).clip(1e-12)
    # The mean of a folded normal.
    redrawn = spread / np.sqrt(np.pi) * np.exp(-((gaps / spread) ** 2)) + gaps * erf(gaps / spread)
    return max(0.0, float((2 * gaps - redrawn).sum() / len(confidence)))


def noise_floor(confidence: Array, correct: Array, groups: Array, bins: int) -> tuple[float, float]:
    """Mean and 97.5th percentile of the ECE of a calibrated model with these confidences.

    A bin's errors are drawn from the binomial that has their mean and variance, which costs one
    draw a bin instead of one an example.
    """
    bin_index = bin_of(confidence, bins)
    doubt = 1 - np.asarray(confidence, np.float64)
    expected, squares = np.bincount(bin_index, doubt), np.bincount(bin_index, doubt**2)
    trials = np.maximum(np.rint(expected**2 / squares.clip(1e-300)), np.ceil(expected)).clip(1)
    errors = np.random.default_rng(0).binomial(
        trials.astype(np.int64)[:, None], (expected / trials)[:, None], (len(trials), _FLOOR_DRAWS)
    )
    draws = np.abs(errors - expected[:, None]).sum(axis=0) / len(confidence)
    draws *= np.sqrt(_design_effect(bin_index, correct - confidence, groups))
    return float(draws.mean()), float(np.quantile(draws, 0.975))


def _design_effect(bin_index: Array, residuals: Array, groups: Array) -> float:
    """By how much errors shared within groups multiply the variance of the bins' gaps."""
    clusters, cluster_of = np.unique(
        groups * (bin_index.max() + 1) + bin_index, return_inverse=True
    )
    if len(clusters) == len(groups):
        return 1.0
    bin_means = np.bincount(bin_index, residuals) / np.bincount(bin_index).clip(1)
    centred = residuals - bin_means[bin_index]
    independent = max(float(centred @ centred), 1e-300)
    return max(1.0, float((np.bincount(cluster_of, centred) ** 2).sum()) / independent)
