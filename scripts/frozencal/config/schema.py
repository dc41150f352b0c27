"""The configuration as a whole. Default values live in config/defaults.yaml."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from frozencal.config.fields import (
    Count,
    ExistingPath,
    Fraction,
    FractionOrOff,
    Integer,
    Name,
    Section,
    SomeValues,
    Values,
)
from frozencal.config.sections.backbones import Backbone
from frozencal.config.sections.datasets import Dataset
from frozencal.config.sections.probing import Probing
from frozencal.config.sections.prompting import Prompting


class Shift(Section):
    corruptions: Values[Literal["blur", "noise", "jpeg", "contrast"]]
    strengths: SomeValues[Annotated[Integer, Field(ge=1, le=5)]]
    test_on: dict[str, Values[str]]


class Analysis(Section):
    alpha: Fraction
    bins: Count
    resamples: Annotated[Integer, Field(ge=100)]
    calibrators: Values[str]
    ts_on_all: bool
    target_error: Fraction
    assurance: FractionOrOff
    set_coverage: FractionOrOff
    sets_per_class: bool
    unfamiliar_rate: FractionOrOff


class Predict(Section):
    folder: ExistingPath
    model: Name | None = None


class Config(Section):
    name: Name
    note: str
    paper: Values[Literal["probing", "calshift"]]
    parts: dict[Name, SomeValues[str]]
    data_dir: str
    skip: Values[str]
    plugins: Values[ExistingPath]
    objectives: Values[ExistingPath]  # another name for plugins
    export: bool
    archive_logits: bool
    thumbnails: bool
    archive_thumbnails: bool
    device: Literal["auto", "cpu", "cuda", "mps"]
    precision: Literal["float32", "bfloat16", "float16"]
    tf32: bool
    memory_mb: Count
    datasets: dict[Name, Dataset]
    backbones: dict[Name, Backbone]
    probing: Probing
    prompting: Prompting
    shift: Shift
    analysis: Analysis
    predict: Predict | None = None
    archive: ExistingPath | None = None

    @property
    def plugin_files(self) -> list[str]:
        return sorted({*self.plugins, *self.objectives})

    @field_validator("predict", mode="before")
    @classmethod
    def _a_folder_alone_will_do(cls, given: Any) -> Any:
        return {"folder": given} if isinstance(given, str) else given

    @field_validator("name")
    @classmethod
    def _is_not_the_cache(cls, name: str) -> str:
        if name.casefold() in {"cache", "readme.md"}:
            raise ValueError(f"results/{name} is the workflow's own; choose another name")
        return name
