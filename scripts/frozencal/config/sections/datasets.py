"""The keys of an entry under `datasets`."""

from typing import Any, Literal, Self

from pydantic import model_validator

from frozencal.config.fields import (
    Count,
    ExistingPath,
    Fraction,
    Integer,
    Pattern,
    Section,
    Seed,
    SomeValues,
)

SOURCE_KINDS = ("folder", "table", "features", "embedded", "layout")


class Dataset(Section):
    folder: ExistingPath | None = None
    table: ExistingPath | None = None
    features: ExistingPath | None = None
    embedded: Literal["digits"] | None = None
    layout: dict[str, Any] | None = None

    root: ExistingPath | None = None
    columns: dict[Literal["path", "label", "split", "group", "domain"], str] | None = None
    group_pattern: Pattern | None = None
    domain_folders: bool | None = None
    train_domains: SomeValues[str] | None = None
    limit: Count | None = None
    unreadable: Literal["stop", "skip"] | None = None
    duplicates: Literal["stop", "drop", "keep"] | None = None
    split_seed: Seed | None = None
    val_fraction: Fraction | None = None
    test_fraction: Fraction | None = None
    template: str | None = None
    names: dict[str, str] | None = None
    normalize: bool | None = None
    part: Literal["captions", "adaptation"] | None = None
    style: str | None = None

    # Catalogue entries only.
    path: ExistingPath | None = None
    title: str | None = None
    classes: Count | None = None
    sizes: dict[Literal["train", "val", "test"], Integer] | None = None
    domains: list[str] | None = None
    test_only: bool | None = None
    files: list[dict[str, Any]] | None = None
    manual: str | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in SOURCE_KINDS) != 1:
            raise ValueError("give exactly one of folder, table and features")
        if self.path and not self.layout:
            raise ValueError("path is only for a copy of a catalogue dataset; remove it")
        if self.normalize and not self.features:
            raise ValueError("normalize is for a features file; for images, set it on the backbone")
        if self.template is not None and self.template.count("{}") != 1:
            raise ValueError("template needs one {} where the class name goes")
        return self
