"""What to read as a dataset, and how to check and split it. docs/data.md explains each field."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from frozencal.data.catalogue.entries import CatalogueEntry
from frozencal.data.feature_source import FeatureSource, Outputs


@dataclass(frozen=True, kw_only=True)
class Source:
    # Exactly one of these six is set.
    folder: str | None = None
    table: str | Mapping[str, str] | None = None  # one file, or one for each split
    features: str | None = None
    predictions: str | None = None
    embedded: str | None = None
    catalogued: CatalogueEntry | None = None

    root: str | None = None
    labels: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    outputs: Outputs | None = None
    exclude: str | None = None
    group_pattern: str | None = None
    domain_folders: bool = False
    names: Mapping[str, str] = field(default_factory=dict)
    intensity_range: tuple[float, float] | None = None
    bands: tuple[int, ...] | None = None
    part: str | None = None
    style: str | None = None

    unreadable: Literal["stop", "skip"] = "stop"
    duplicates: Literal["stop", "drop", "keep"] | None = None

    train_domains: Sequence[str] = ()
    resplit: bool = False
    test_only: bool | None = None
    is_only_scored: bool = False  # `shift.test_on` names it, and nothing trains on it
    limit: int | None = None
    split_seed: int = 0
    val_fraction: float = 0.1
    test_fraction: float | None = None
    folds: int = 5

    @property
    def skips_unreadable(self) -> bool:
        return self.unreadable == "skip"

    @property
    def needs_training_rows(self) -> bool:
        return not (self.predictions or self.test_only or self.is_only_scored)

    @property
    def fractions(self) -> dict[str, float]:
        """The share that a missing split takes of the rows that it is made from."""
        usual = 0.5 if self.predictions else 0.2
        test = usual if self.test_fraction is None else self.test_fraction
        return {"val": self.val_fraction, "test": test}

    @property
    def tables(self) -> dict[str, str]:
        """Label tables by split. A lone table has the split ""."""
        return {"": self.table} if isinstance(self.table, str) else dict(self.table or {})

    @property
    def feature_source(self) -> FeatureSource | None:
        path = self.features or self.predictions
        if path is None:
            return None
        reading = self.labels, self.encoding, self.columns
        return FeatureSource(path, *reading, bool(self.predictions), self.outputs)

    def excludes(self, relative_path: str) -> bool:
        return bool(self.exclude and re.search(self.exclude, relative_path))
