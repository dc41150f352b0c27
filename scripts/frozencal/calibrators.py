"""Calibrators: what one is, the built-in ones, and how they are fitted and cross-fitted."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from frozencal.arrays import Array
from frozencal.errors import InputError
from frozencal.features import base_class_count
from frozencal.findings import Finding
from frozencal.heads import Head
from frozencal.registry import Registry, Role, built_in

# Temperature scaling, solved to convergence.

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
        return min(1.0, _temperature_for(gaps, expected_gap, start)), Finding("no_validation_error")
    temperature = _temperature_for(gaps, true_gap, start)
    if math.isclose(temperature, HIGHEST, rel_tol=1e-3):
        return HIGHEST, Finding("temperature_at_upper_bound", bound=HIGHEST)
    if math.isclose(temperature, LOWEST, rel_tol=1e-3):
        return LOWEST, Finding("temperature_at_lower_bound", bound=LOWEST)
    return temperature, None


def _temperature_for(gaps: Array, target: float, start: float) -> float:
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


# What a calibrator is, and the decorator that declares one.


@dataclass(frozen=True)
class LabelledLogits:
    """The rows that a calibrator is fitted on."""

    logits: Array  # [rows, classes]
    labels: Array  # [rows]
    temperature_guess: float = 1.0
    least_temperature: float = 0.0

    @property
    def temperature(self) -> float:
        """The one that minimises NLL, which most calibrators start from."""
        return max(self._best_temperature[0], self.least_temperature)

    @property
    def warning(self) -> Finding | None:
        """Why that temperature is doubtful, if it is."""
        return self._best_temperature[1]

    def take(self, rows: Array) -> "LabelledLogits":
        logits, labels = self.logits[rows], self.labels[rows]
        return LabelledLogits(logits, labels, self.temperature, self.least_temperature)

    @cached_property
    def _best_temperature(self) -> tuple[float, Finding | None]:
        return best_temperature(self.logits, self.labels, self.temperature_guess)


class Calibrator(ABC):
    """A fitted calibrator. Its fields are numbers and arrays, so that a model's card holds it."""

    kind: ClassVar[str]
    # Keyword arguments for `fit`, most cautious first. They are tried while held-out NLL falls.
    tuning: ClassVar[Sequence[Mapping[str, float]]] = ({},)
    most_classes: ClassVar[int | None] = None
    # It is made from a prompt's drift on the new classes, and not from validation rows.
    needs_new_classes: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def fit(cls, rows: LabelledLogits) -> Self: ...

    @abstractmethod
    def apply(self, logits: Array) -> Array:
        """Calibrated logits [rows, classes]."""

    def for_classes(self, fitted: Sequence[str], wanted: Sequence[str]) -> Self | None:
        """This calibrator for logits of the `wanted` classes, or None if it does not carry over."""
        return self if list(fitted) == list(wanted) else None

    def with_drift(self, drift: Array) -> Self:
        """For one that `needs_new_classes`: itself on classes that have drifted so far."""
        raise NotImplementedError

    @property
    def size(self) -> int:
        """How many numbers were fitted."""
        return sum(np.size(value) for value in vars(self).values())

    def to_card(self) -> dict[str, Any]:
        fields = {name: np.asarray(value).tolist() for name, value in vars(self).items()}
        return {"kind": self.kind, **fields}

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not np.isfinite(value).all():
                raise ValueError(f"its {name} is not finite")


CALIBRATORS: Registry[type[Calibrator]] = Registry("calibrator")

Declared = TypeVar("Declared", bound=type[Calibrator])


def calibrator(
    *, name: str, title: str = "", role: Role = "other"
) -> Callable[[Declared], Declared]:
    """Declare a frozen dataclass that extends `Calibrator`. Methods with it are `METHOD_name`."""

    def register(declared: Declared) -> Declared:
        declared.kind = name
        CALIBRATORS.add(name, declared)
        return declared

    return register


def baseline_calibrator() -> str:
    """The kind to use unless there is a reason for another."""
    declared = built_in("calibrator")
    return next(kind for kind, each in declared.items() if each.method.role == "baseline")


def calibrator_from_card(card: Mapping[str, Any]) -> Calibrator:
    """Invert `to_card`."""
    fields = {k: np.array(v) if isinstance(v, list) else v for k, v in card.items() if k != "kind"}
    declared = CALIBRATORS[card.get("kind", "")]
    try:
        return declared(**fields)
    except (TypeError, ValueError) as error:
        raise InputError(f"The calibrator {declared.kind} is not valid: {error}.") from error


# Distance-aware calibration (Wang et al. 2024), for classes that a prompt never trained on.
#
# It needs no labels: it compares where the classes' text vectors lie before and after tuning.

NEIGHBOURS = 5


@calibrator(name="dac", title="Distance-aware calibration")
@dataclass(frozen=True)
class DistanceAware(Calibrator):
    """Lowers confidence in a new class if tuning moved it from the base classes, else raises it."""

    needs_new_classes: ClassVar[bool] = True

    drift: Array  # [classes], from `text_drift`

    @classmethod
    def fit(cls, rows: LabelledLogits) -> Self:
        """Labelled rows are of base classes, whose logits stay as they are."""
        return cls(np.zeros(rows.logits.shape[1]))

    def with_drift(self, drift: Array) -> Self:
        return replace(self, drift=drift)

    def apply(self, logits: Array) -> Array:
        factors = np.exp(self.drift).astype(logits.dtype)
        scaled: Array = logits * factors[logits.argmax(axis=1), None]
        return scaled


def text_drift(zero_shot: Head, tuned: Head) -> Array | None:
    """How much nearer each class came to its nearest base classes, or None if no prompt was tuned.

    It is 0 for the base classes themselves.
    """
    if "context" not in tuned.extras:
        return None
    return _distance_to_base(zero_shot.weight) - _distance_to_base(tuned.weight)


def _distance_to_base(vectors: Array) -> Array:
    base = base_class_count(len(vectors))
    unit = vectors / np.linalg.norm(vectors.astype(np.float64), axis=1, keepdims=True)
    distances = np.sqrt((2 - 2 * unit[base:] @ unit[:base].T).clip(0))
    nearest = np.sort(distances, axis=1)[:, :NEIGHBOURS]
    return np.concatenate([np.zeros(base), nearest.mean(axis=1)])


# Temperature scaling, and two calibrators that depart from it as far as validation supports.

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
        inputs = rows.logits / rows.temperature
        identity = np.ones(inputs.shape[1])
        return cls(
            rows.temperature, strength, *_fit_affine(inputs, rows.labels, identity, strength)
        )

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
        return cls(
            rows.temperature, strength, *_fit_affine(inputs, rows.labels, identity, strength)
        )

    def apply(self, logits: Array) -> Array:
        inputs = log_softmax(np.asarray(logits) / self.temperature, axis=1)
        return inputs @ self.weight.astype(inputs.dtype) + self.bias.astype(inputs.dtype)


def _fit_affine(
    inputs: Array, labels: Array, identity: Array, strength: float
) -> tuple[Array, Array]:
    """The weight and bias that minimise summed NLL + strength / 2 * |departure from identity|^2."""
    classes, full = inputs.shape[1], identity.ndim == 2
    if len(np.unique(labels)) < classes:  # the fit would learn that an absent class never occurs
        return identity, np.zeros(classes)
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


# Fit calibrators on validation logits, and cross-fit them so that they can be scored there too.

_PARTS = 3


@dataclass(frozen=True)
class CrossFit:
    calibrator: Calibrator | None  # fitted on all rows
    held_out: Array  # [rows, classes] logits, each row calibrated without its own group
    warning: Finding | None = None


def fit_calibrators(
    kinds: Sequence[str], logits: Array, labels: Array, groups: Array, least_temperature: float = 0
) -> dict[str, CrossFit]:
    """Fit each of `kinds`. The key "" is the uncalibrated model."""
    fits = {"": CrossFit(None, logits)}
    if kinds:
        rows = LabelledLogits(logits, labels, least_temperature=least_temperature)
        parts = [(part, rows.take(~part)) for part in _held_out_parts(labels, groups)]
        fits |= {kind: _cross_fit(CALIBRATORS[kind], rows, parts) for kind in kinds}
    return fits


def _cross_fit(
    declared: type[Calibrator], rows: LabelledLogits, parts: Sequence[tuple[Array, LabelledLogits]]
) -> CrossFit:
    def held_out_with(setting: Mapping[str, float]) -> Array:
        held_out = rows.logits.copy()
        for part, others in parts:
            held_out[part] = _checked(declared.fit(others, **setting), rows.logits[part])
        return held_out

    def nll(logits: Array) -> float:
        return nll_and_residuals(logits.copy(), rows.labels)[0]

    best, *bolder = declared.tuning
    held_out = held_out_with(best)
    for setting in bolder:
        rival = held_out_with(setting)
        if nll(rival) >= nll(held_out):
            break
        best, held_out = setting, rival
    return CrossFit(declared.fit(rows, **best), held_out, rows.warning)


def _checked(fitted: Calibrator, logits: Array) -> Array:
    calibrated = np.asarray(fitted.apply(logits))
    if calibrated.shape != logits.shape or np.isnan(calibrated).any():
        raise InputError(
            f"The calibrator {fitted.kind} must return logits without NaN, in the shape that it "
            "was given. Check its `apply`."
        )
    return calibrated


def _held_out_parts(labels: Array, groups: Array) -> list[Array]:
    """Masks that deal whole groups out class by class. A single group cannot be held out."""
    _, first_row, group_of = np.unique(groups, return_index=True, return_inverse=True)
    part_of_group = np.argsort(np.argsort(labels[first_row], kind="stable")) % _PARTS
    parts = [part_of_group[group_of] == part for part in range(_PARTS)]
    return [part for part in parts if part.any() and not part.all()]
