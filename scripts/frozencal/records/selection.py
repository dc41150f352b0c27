"""What a sweep found on validation, and the configurations chosen from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from frozencal.findings import Finding


@dataclass(frozen=True)
class SweptConfiguration:
    """One point of a method's grid. Scores are means over seeds, and None if it diverged."""

    variant: str
    method: str
    params: str  # as JSON
    val_accuracy: float | None
    val_balanced_accuracy: float | None
    val_ece: float | None
    val_nll: float | None
    val_brier: float | None
    eligible: bool
    selected: bool
    at_edge: str  # the parameters whose chosen value is the smallest or largest tried
    select_on: str

    @property
    def criterion(self) -> float:
        """The score that selection minimises. An eligible configuration has one."""
        return float(getattr(self, f"val_{self.select_on}"))


@dataclass(frozen=True)
class Choice:
    variant: str
    method: str
    params: Mapping[str, float]
    epochs: Mapping[int, int]  # by seed
    val_ece: Mapping[int, float]  # by seed


@dataclass(frozen=True)
class Selection:
    choices: Sequence[Choice]
    warnings: Sequence[Finding]
    sweep: Sequence[SweptConfiguration]
