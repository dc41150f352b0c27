"""What a calibrator is, and the decorator that declares one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from frozencal.calibrators.temperature import best_temperature
from frozencal.errors import InputError
from frozencal.findings import Finding
from frozencal.methods.registry import Registry
from frozencal.records.arrays import Array
from frozencal.records.methods import Role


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


def calibrator_from_card(card: Mapping[str, Any]) -> Calibrator:
    """Invert `to_card`."""
    fields = {k: np.array(v) if isinstance(v, list) else v for k, v in card.items() if k != "kind"}
    declared = CALIBRATORS[card.get("kind", "")]
    try:
        return declared(**fields)
    except (TypeError, ValueError) as error:
        raise InputError(f"The calibrator {declared.kind} is not valid: {error}.") from error
