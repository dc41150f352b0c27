"""The kinds of value that the configuration holds."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from frozencal.errors import did_you_mean

T = TypeVar("T")


@dataclass
class UnknownKey:
    """Stands in for an unknown key's value, to carry the valid keys to the error message."""

    valid: list[str]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _mark_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        valid = list(cls.model_fields)
        return {key: value if key in valid else UnknownKey(valid) for key, value in given.items()}


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


def _null_from_text(value: Any) -> Any:
    """Inside a mapping, Snakemake's --config leaves every value as text."""
    return None if value in ("null", "None", "~") else value


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return value if isinstance(value, list | tuple) else [value]


def _check_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise ValueError("a name becomes a folder, so it may hold only letters, digits and _ . -")
    return name


def _existing(path: str) -> str:
    found = Path(path).expanduser()
    if not found.exists():
        near = did_you_mean(found, found.parent.iterdir()) if found.parent.is_dir() else ""
        start = "" if found.is_absolute() else f"; relative paths start at {Path.cwd()}"
        raise ValueError(f"there is no such file or folder{near}{start}")
    return str(found)


def _check_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"it is not a regular expression: {error}") from error
    return pattern


def _expecting(expected: str) -> WrapValidator:
    """Give a union one message, in place of one for each of its members."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError as error:
            raise ValueError(f"it should be {expected}") from error

    return WrapValidator(validate)


Number = Annotated[float, BeforeValidator(_not_a_switch)]
Positive = Annotated[Number, Field(gt=0)]
NotNegative = Annotated[Number, Field(ge=0)]
Fraction = Annotated[Number, Field(gt=0, lt=1)]
FractionOrOff = Annotated[Fraction | None, BeforeValidator(_null_from_text)]
Integer = Annotated[int, BeforeValidator(_not_a_switch)]
Count = Annotated[Integer, Field(ge=1)]
Seed = Annotated[Integer, Field(ge=0, lt=2**32)]
CountOrAuto = Annotated[Count | Literal["auto"], _expecting('"auto" or a whole number above 0')]
ValidationShots = Annotated[
    Count | Literal["auto", "all"], _expecting('"auto", "all" or a whole number above 0')
]
Name = Annotated[str, AfterValidator(_check_name)]
ExistingPath = Annotated[str, AfterValidator(_existing)]
Pattern = Annotated[str, AfterValidator(_check_pattern)]

# Sorted and without repeats, so that the order of a list never changes a key.
Values = Annotated[list[T], BeforeValidator(_as_list), AfterValidator(lambda v: sorted(set(v)))]
SomeValues = Annotated[Values[T], Field(min_length=1)]
