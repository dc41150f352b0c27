"""A user's file of features or predictions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Outputs = Literal["logits", "probabilities"]


@dataclass(frozen=True)
class FeatureSource:
    """All that it takes to read the file again."""

    path: str
    labels: str | None = None  # a second file
    encoding: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    holds_predictions: bool = False
    outputs: Outputs | None = None  # which kind of predictions, if the user said
