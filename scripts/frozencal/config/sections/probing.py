"""The keys under `probing`."""

from typing import Annotated, Literal

from pydantic import Field

from frozencal.config.fields import (
    Count,
    CountOrAuto,
    Integer,
    NotNegative,
    Positive,
    SomeValues,
)
from frozencal.config.sections.training import Training
from frozencal.records.recipe import Conditioning


class Probing(Training):
    variants: SomeValues[Literal["1L", "2L"]]
    conditioning: SomeValues[Conditioning]
    learning_rates: SomeValues[Positive]
    epochs: Count
    batch_size: CountOrAuto
    patience: Count
    weight_decay: NotNegative
    guard: Literal["balanced_accuracy", "twice_chance"]
    validation: Literal["auto", "split", "folds"]
    folds: Annotated[Integer, Field(ge=2, le=20)]
