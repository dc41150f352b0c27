"""The keys of an entry under `datasets`."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, model_validator

from frozencal.config.fields import (
    Count,
    ExistingPath,
    Fraction,
    Integer,
    Number,
    Pattern,
    Section,
    Seed,
    SomeValues,
)
from frozencal.data.source import Source

SOURCE_KINDS = ("folder", "table", "features", "predictions", "embedded", "layout")
_OWN_DATA_KEYS = ("exclude", "resplit", "encoding", "intensity_range", "bands")

Split = Literal["train", "val", "test"]


def _check_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError as error:
        raise ValueError("there is no such encoding. Examples: utf-8, cp1251, gbk") from error
    return name


def _check_range(ends: list[float]) -> list[float]:
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ValueError("it should be [black, white], the lower value first")
    return ends


def _check_bands(bands: list[int]) -> list[int]:
    if len(bands) not in (1, 3):
        raise ValueError("it should list one band, or three for red, green and blue")
    return bands


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


_SOURCE = TypeAdapter(Source)
_ONE_PATH, _PATH_BY_SPLIT = TypeAdapter(ExistingPath), TypeAdapter(dict[Split, ExistingPath])


def _check_tables(given: Any) -> Any:
    """A union would report a wrong path twice, once for each of its members."""
    return (_PATH_BY_SPLIT if isinstance(given, dict) else _ONE_PATH).validate_python(given)


Tables = Annotated[str | dict[str, str], BeforeValidator(_check_tables)]
Encoding = Annotated[str, AfterValidator(_check_encoding)]
IntensityRange = Annotated[list[Number], AfterValidator(_check_range)]
Bands = Annotated[list[Count], BeforeValidator(_listed), AfterValidator(_check_bands)]


class Dataset(Section):
    folder: ExistingPath | None = None
    table: Tables | None = None
    features: ExistingPath | None = None
    predictions: ExistingPath | None = None
    embedded: Literal["digits"] | None = None
    layout: dict[str, Any] | None = None

    root: ExistingPath | None = None
    columns: dict[Literal["path", "label", "split", "group", "domain"], str] | None = None
    labels: ExistingPath | None = None
    outputs: Literal["logits", "probabilities"] | None = None
    encoding: Encoding | None = None
    exclude: Pattern | None = None
    intensity_range: IntensityRange | None = None
    bands: Bands | None = None
    group_pattern: Pattern | None = None
    domain_folders: bool | None = None
    train_domains: SomeValues[str] | None = None
    limit: Count | None = None
    unreadable: Literal["stop", "skip"] | None = None
    duplicates: Literal["stop", "drop", "keep"] | None = None
    resplit: bool | None = None
    test_only: bool | None = None
    split_seed: Seed | None = None
    val_fraction: Fraction | None = None
    test_fraction: Fraction | None = None
    template: str | Annotated[list[str], Field(min_length=1)] | None = None
    names: dict[str, str] | None = None
    normalize: bool | None = None
    part: Literal["captions", "adaptation"] | None = None
    style: str | None = None

    # Catalogue entries only.
    path: ExistingPath | None = None
    title: str | None = None
    classes: Count | None = None
    sizes: dict[Split, Integer] | None = None
    domains: list[str] | None = None
    files: list[dict[str, Any]] | None = None
    manual: str | None = None

    def source(self) -> Source:
        keys = self.model_dump(exclude_none=True)
        return _SOURCE.validate_python(keys | {"catalogued": keys if self.layout else None})

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in SOURCE_KINDS) != 1:
            raise ValueError("give exactly one of folder, table, features and predictions")
        if self.path and not self.layout:
            raise ValueError("path is only for a copy of a catalogue dataset; remove it")
        if self.normalize and not self.features:
            raise ValueError("normalize is for a features file; for images, set it on the backbone")
        if self.layout and (keys := [key for key in _OWN_DATA_KEYS if getattr(self, key)]):
            raise ValueError(f"a catalogue dataset is read as published; remove {keys[0]}")
        if self.labels and not (self.features or self.predictions):
            raise ValueError("labels is for features or predictions; for images, give a table")
        if self.outputs and not self.predictions:
            raise ValueError("outputs is for a predictions file; remove it")
        if self.template is not None and any(t.count("{}") != 1 for t in _listed(self.template)):
            raise ValueError("template needs one {} where the class name goes")
        return self
