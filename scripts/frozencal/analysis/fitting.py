"""Fit calibrators on validation logits, and cross-fit them so that they can be scored there too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from frozencal.analysis.calibrators import apply_calibrator
from frozencal.calibrators.temperature import NEGLIGIBLE_EXPONENT, best_temperature
from frozencal.records.arrays import Array
from frozencal.storage.files import Record

MOST_DIRICHLET_CLASSES = 256
_PARTS = 3
# Precisions of a normal prior that pulls towards plain temperature scaling, strongest first.
# Vector scaling's is just enough to keep a class that validation lacks from running off.
_STRENGTHS = {"vector": (1.0,), "dirichlet": (1e5, 1e4, 1e3, 1e2, 1e1, 1.0)}
_MOST_ITERATIONS = 100


@dataclass(frozen=True)
class Fit:
    calibrator: Record | None
    held_out: Array  # [rows, classes] logits, each row calibrated without its own group
    warning: str = ""


def fit_calibrators(
    kinds: Sequence[str], logits: Array, labels: Array, groups: Array
) -> dict[str, Fit]:
    """Fit each of `kinds` (ts, vector, dirichlet). The key "" is the uncalibrated model."""
    fits = {"": Fit(None, logits)}
    if not kinds:
        return fits
    temperature, warning = best_temperature(logits, labels)
    parts = _held_out_parts(labels, groups)
    scalings: list[Record] = [
        {"kind": "ts", "temperature": best_temperature(logits[~p], labels[~p], temperature)[0]}
        for p in parts
    ]
    scaling = {"kind": "ts", "temperature": temperature}

    def cross_fitted(calibrators: Sequence[Record]) -> Array:
        held_out = logits.copy()
        for part, calibrator in zip(parts, calibrators, strict=True):
            held_out[part] = apply_calibrator(calibrator, logits[part])
        return held_out

    def fit_affine(kind: str) -> Fit:
        tried: list[tuple[float, float, Array]] = []
        for strength in _STRENGTHS[kind]:
            held_out = cross_fitted(
                [
                    _affine(kind, logits[~part], labels[~part], each["temperature"], strength)
                    for part, each in zip(parts, scalings, strict=True)
                ]
            )
            nll = _nll_and_residuals(held_out.copy(), labels)[0]
            if tried and nll >= tried[0][0]:
                break
            tried = [(nll, strength, held_out)]
        _, strength, held_out = tried[0]
        return Fit(_affine(kind, logits, labels, temperature, strength), held_out, warning)

    for kind in kinds:
        fits[kind] = (
            Fit(scaling, cross_fitted(scalings), warning) if kind == "ts" else fit_affine(kind)
        )
    return fits


def _held_out_parts(labels: Array, groups: Array) -> list[Array]:
    """Masks that deal whole groups out class by class. A single group cannot be held out."""
    _, first_row, group_of = np.unique(groups, return_index=True, return_inverse=True)
    part_of_group = np.argsort(np.argsort(labels[first_row], kind="stable")) % _PARTS
    parts = [part_of_group[group_of] == part for part in range(_PARTS)]
    return [part for part in parts if part.any() and not part.all()]


def _nll_and_residuals(logits: Array, labels: Array) -> tuple[float, Array]:
    """Summed NLL and its gradient, which overwrites `logits`."""
    rows = np.arange(len(labels))
    logits -= logits.max(axis=1, keepdims=True)
    true_gaps = logits[rows, labels]
    total = np.exp(np.maximum(logits, NEGLIGIBLE_EXPONENT, out=logits), out=logits).sum(axis=1)
    logits /= total[:, None]
    logits[rows, labels] -= 1
    return float((np.log(total) - true_gaps).sum(dtype=np.float64)), logits


def _affine(kind: str, logits: Array, labels: Array, temperature: float, strength: float) -> Record:
    """Minimise summed NLL + strength / 2 * |departure from temperature scaling|^2."""
    classes = logits.shape[1]
    full = kind == "dirichlet"
    scaled = logits / temperature
    inputs = np.asfortranarray(log_softmax(scaled, axis=1) if full else scaled)
    centre = inputs.mean(axis=0)
    centred = inputs - centre  # decouples weights from biases, which L-BFGS needs to be quick
    identity = np.eye(classes) if full else np.ones(classes)
    transform: Callable[[Array, Array], Array] = np.matmul if full else np.multiply

    def unpack(flat: Array) -> tuple[Array, Array]:
        flat = flat.astype(inputs.dtype)
        return flat[classes:].reshape(identity.shape), flat[:classes]

    def loss_and_gradient(flat: Array) -> tuple[float, Array]:
        departure, bias = unpack(flat)
        calibrated = (departure.T @ centred.T).T if full else centred * departure
        calibrated += inputs
        calibrated += bias
        nll, residuals = _nll_and_residuals(calibrated, labels)
        slope = centred.T @ residuals if full else np.einsum("ij,ij->j", centred, residuals)
        gradient = np.concatenate([residuals.sum(axis=0), slope.ravel()]) + strength * flat
        return (nll + strength / 2 * float(flat @ flat)) / len(labels), gradient / len(labels)

    solution = minimize(
        loss_and_gradient,
        np.zeros(classes + identity.size),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": _MOST_ITERATIONS, "ftol": 1e-6},
    )
    departure, bias = unpack(solution.x)
    return {
        "kind": kind,
        "temperature": temperature,
        "strength": strength,
        "weight": identity + departure,
        "bias": bias - transform(centre, departure),
    }
