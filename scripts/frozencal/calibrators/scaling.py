"""Temperature scaling, and two calibrators that depart from it as far as validation supports."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from frozencal.calibrators.registry import Calibrator, LabelledLogits, calibrator
from frozencal.calibrators.temperature import nll_and_residuals
from frozencal.records.arrays import Array

_MOST_ITERATIONS = 100


@calibrator(name="ts", title="temperature scaling", role="baseline")
@dataclass(frozen=True)
class TemperatureScaling(Calibrator):
    """Divides all logits by one number, which changes confidences and no answer."""

    temperature: float

    def __post_init__(self) -> None:
        if not 0 < self.temperature < np.inf:
            raise ValueError("its temperature is not above 0")

    @classmethod
    def fit(cls, rows: LabelledLogits) -> Self:
        return cls(rows.temperature)

    def apply(self, logits: Array) -> Array:
        return np.asarray(logits) / self.temperature

    def for_classes(self, fitted: Sequence[str], wanted: Sequence[str]) -> Self:
        return self


@dataclass(frozen=True)
class _AffineScaling(Calibrator):
    """`strength` is the precision of a normal prior that pulls towards temperature scaling."""

    temperature: float
    strength: float
    weight: Array  # [classes], or [classes, classes]
    bias: Array  # [classes]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.temperature <= 0:
            raise ValueError("its temperature is not above 0")

    def for_classes(self, fitted: Sequence[str], wanted: Sequence[str]) -> Self | None:
        position = {name: index for index, name in enumerate(fitted)}
        if not position.keys() >= set(wanted):
            return None
        kept = [position[name] for name in wanted]
        weight = self.weight[np.ix_(*[kept] * self.weight.ndim)]
        return replace(self, weight=weight, bias=self.bias[kept])


@calibrator(name="vector", title="vector scaling")
@dataclass(frozen=True)
class VectorScaling(_AffineScaling):
    """Gives each class's logit its own scale and offset."""

    @classmethod
    def fit(cls, rows: LabelledLogits, strength: float = 1.0) -> Self:
        """The prior is just strong enough to keep a class that `rows` lack from running off."""
        inputs = rows.logits / rows.temperature
        identity = np.ones(inputs.shape[1])
        return cls(rows.temperature, strength, *_solve(inputs, rows.labels, identity, strength))

    def apply(self, logits: Array) -> Array:
        scaled = np.asarray(logits) / self.temperature
        return scaled * self.weight.astype(scaled.dtype) + self.bias.astype(scaled.dtype)


@calibrator(name="dirichlet", title="Dirichlet calibration")
@dataclass(frozen=True)
class DirichletCalibration(_AffineScaling):
    """Mixes the log probabilities of all classes through a full matrix."""

    tuning = tuple({"strength": strength} for strength in (1e5, 1e4, 1e3, 1e2, 1e1, 1.0))
    most_classes = 256

    @classmethod
    def fit(cls, rows: LabelledLogits, strength: float = 1e5) -> Self:
        inputs = log_softmax(rows.logits / rows.temperature, axis=1)
        identity = np.eye(inputs.shape[1])
        return cls(rows.temperature, strength, *_solve(inputs, rows.labels, identity, strength))

    def apply(self, logits: Array) -> Array:
        inputs = log_softmax(np.asarray(logits) / self.temperature, axis=1)
        return inputs @ self.weight.astype(inputs.dtype) + self.bias.astype(inputs.dtype)


def _solve(inputs: Array, labels: Array, identity: Array, strength: float) -> tuple[Array, Array]:
    """The weight and bias that minimise summed NLL + strength / 2 * |departure from identity|^2."""
    classes, full = inputs.shape[1], identity.ndim == 2
    inputs = np.asfortranarray(inputs)
    centre = inputs.mean(axis=0)
    centred = inputs - centre  # decouples weights from biases, which L-BFGS needs to be quick

    def unpack(flat: Array) -> tuple[Array, Array]:
        flat = flat.astype(inputs.dtype)
        return flat[classes:].reshape(identity.shape), flat[:classes]

    def loss_and_gradient(flat: Array) -> tuple[float, Array]:
        departure, bias = unpack(flat)
        calibrated = (departure.T @ centred.T).T if full else centred * departure
        calibrated += inputs
        calibrated += bias
        nll, residuals = nll_and_residuals(calibrated, labels)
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
    return identity + departure, bias - (centre @ departure if full else centre * departure)
