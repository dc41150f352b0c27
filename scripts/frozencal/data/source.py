"""A source of data: what to read, what a reader finds in it, and what is wrong with that.

Planning reads sources, so all this is plain Python and needs no pandas.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from frozencal.data.catalogue.entries import CatalogueEntry
from frozencal.errors import SHOWN, InputError, some
from frozencal.findings import Finding

if TYPE_CHECKING:
    from frozencal.data.feature_files import FeatureFile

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
    ignores_splits: bool = False
    classes: Sequence[str] = ()  # if the user listed them


# What to read as a dataset, and how to check and split it. docs/data.md explains each field.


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
    more_labels: Sequence[str] = ()
    columns: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    outputs: Outputs | None = None
    exclude: str | None = None
    group_pattern: str | None = None
    domain_folders: bool | None = None
    classes: Literal["all"] | Sequence[str] | None = None
    known_classes: Sequence[str] = ()  # of the model that is scored, and so beyond doubt
    names: Mapping[str, str] = field(default_factory=dict)
    intensity_range: tuple[float, float] | None = None
    bands: tuple[int, ...] | None = None
    part: str | None = None
    style: str | None = None

    unreadable: Literal["stop", "skip"] = "stop"
    masks: Literal["skip", "keep"] = "skip"
    duplicates: Literal["stop", "drop", "keep"] | None = None
    find_relatives: bool = True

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
    def listed_classes(self) -> Sequence[str]:
        return () if self.classes in (None, "all") else self.classes or ()

    @property
    def ignores_splits(self) -> bool:
        return bool(self.resplit or self.test_only)

    @property
    def searches_relatives(self) -> bool:
        """Published datasets are used as published."""
        return self.find_relatives and not (self.catalogued or self.embedded)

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
        return FeatureSource(
            path,
            self.labels,
            self.encoding,
            self.columns,
            holds_predictions=bool(self.predictions),
            outputs=self.outputs,
            ignores_splits=self.ignores_splits,
            classes=self.listed_classes,
        )

    def excludes(self, relative_path: str) -> bool:
        return bool(self.exclude and re.search(self.exclude, relative_path))


# Collecting what is wrong with a dataset, to tell it all at once and briefly.

_MEND_OR_SKIP = "Mend or remove them, or set `unreadable: skip`."


class Problems:
    """Cases by kind. Errors stop the run; warnings reach the terminal and the report."""

    def __init__(self, subject: str) -> None:
        self.subject = subject
        self.errors: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._warnings: dict[Finding, list[str]] = defaultdict(list)

    def error(self, kind: str, case: str, fix: str) -> None:
        self.errors[kind, fix].append(case)

    def warn(self, finding: Finding, *cases: str) -> None:
        """Equal findings become one, with all their cases. One about the whole dataset has none."""
        self._warnings[finding] += cases

    def unreadable(self, case: str, skip: bool) -> None:
        if skip:
            self.warn(Finding("unreadable_skipped"), case)
        else:
            self.error("Missing or unreadable images", case, _MEND_OR_SKIP)

    def not_finite(self, values: str, case: str, skip: bool) -> None:
        """`values` says what the rows hold, such as features."""
        if skip:
            self.warn(Finding("not_finite_skipped", values=values), case)
        else:
            self.error(f"Rows of {values} that are not finite", case, _MEND_OR_SKIP)

    @property
    def warnings(self) -> list[Finding]:
        return [
            finding.with_fields(count=len(cases), cases=cases[:SHOWN]) if cases else finding
            for finding, cases in self._warnings.items()
        ]

    def stop_if_any(self) -> None:
        lines = [
            f"- {kind} ({len(cases):,}). {fix}\n    " + some(cases, "\n    ")
            for (kind, fix), cases in self.errors.items()
        ]
        if lines:
            raise InputError("\n".join([f"{self.subject} cannot be used as it is:", *lines]))


# What a reader finds in a user's source, before any image is opened.


class Entry(NamedTuple):
    id: str
    image: str
    label: str
    split: str = ""
    group: str = ""
    domain: str = ""
    row: int = -1
    line: int = 0  # in a label table
    spare: tuple[str, ...] = ()  # the row's values in columns that have no role
    is_added: bool = False  # by `more_labels`

    @property
    def place(self) -> str:
        """Where the user finds this example."""
        return f"{self.id} (line {self.line})" if self.line else self.id


@dataclass
class Listing:
    entries: list[Entry]
    problems: Problems
    classes: list[str] = field(default_factory=list)  # if empty, the labels found
    names: dict[str, str] = field(default_factory=dict)  # readable, where the id does not give it
    files: dict[str, str] = field(default_factory=dict)  # read besides images, by what they are
    consulted: list[str] = field(default_factory=list)  # other paths that could change the listing
    unpacked: set[str] = field(default_factory=set)  # images that come out of one of `files`
    samples: list[bytes] = field(default_factory=list)  # the first of those
    has_class_folders: bool = False
    excluded: int = 0  # files that `exclude` left out
    feature_file: "FeatureFile | None" = None
