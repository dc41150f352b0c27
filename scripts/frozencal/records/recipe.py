"""How Adam trains a probe."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Conditioning = Literal["raw", "standardize", "whiten"]
Grid = Mapping[str, list[float]]  # the values to try, by parameter
FoldsOfSeeds = Mapping[int, int | None]  # the fold that each seed holds out; None without folds


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What all the configurations of a sweep share. config/README.md explains each field."""

    epochs: int = 25
    batch_size: int | Literal["auto"] = "auto"
    patience: int = 5
    weight_decay: float = 1e-4
    select_on: str = "auto"
    guard_accuracy: bool = True  # ECE keeps no epoch that is far less accurate than another
    conditioning: Conditioning = "raw"
    precision: str = "float32"
    detach_weights: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)  # objectives' keyword-only arguments
