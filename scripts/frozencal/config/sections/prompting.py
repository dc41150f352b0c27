"""The keys under `prompting`."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from frozencal.config.fields import (
    Count,
    CountOrAuto,
    Integer,
    NotNegative,
    Positive,
    Section,
    Seed,
    SomeValues,
    ValidationShots,
    Values,
)
from frozencal.config.sections.training import Training

ProtocolName = Literal["few_shot", "base_to_new", "leave_one_domain_out", "shift", "lambda_sweep"]


class Protocol(Section):
    """What one protocol runs differently from the rest of `prompting`."""

    settings: Values[str] | None = None
    methods: SomeValues[str] | None = None
    shots: SomeValues[Seed] | None = None
    classes: Literal["all", "base"] | None = None
    lambda1: SomeValues[NotNegative] | None = None
    lambda2: SomeValues[NotNegative] | None = None


class Prompting(Training):
    protocols: dict[ProtocolName, Protocol]
    shots: SomeValues[Seed]
    classes: Literal["all", "base"]
    lambda1: SomeValues[NotNegative]
    lambda2: SomeValues[NotNegative]
    context_length: Annotated[Integer, Field(ge=1, le=70)]
    context_words: str | None
    class_specific: bool
    name_position: Literal["end", "middle", "front"]
    loss: Literal["cross_entropy", "symmetric"]
    epochs: CountOrAuto
    views: Count
    validation_shots: ValidationShots
    batch_size: Count
    learning_rate: Positive

    @field_validator("protocols", mode="before")
    @classmethod
    def _names_alone_will_do(cls, given: Any) -> Any:
        given = [given] if isinstance(given, str) else given
        if isinstance(given, list):
            return {str(name): {} for name in given}
        return {k: v or {} for k, v in given.items()} if isinstance(given, dict) else given
