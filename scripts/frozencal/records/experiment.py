"""experiment.json: what was run, on which data and weights, with what, and at what cost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from frozencal.findings import Finding
from frozencal.records.studies import AnalysisSettings, Study, Track


@dataclass(frozen=True, kw_only=True)
class StudyEntry(Study):
    datasets: Sequence[str] = ()  # all on which it trains or is scored
    deviations: Sequence[str] = ()  # how it differs from its paper's recipe
    settings: AnalysisSettings = field(default_factory=AnalysisSettings)
    files: Mapping[str, str] = field(default_factory=dict)  # its cached files, by kind


@dataclass(frozen=True, kw_only=True)
class NotRun:
    """A study, or one of its test sets, whose dataset is not at hand."""

    id: str
    track: Track
    backbone: str
    protocol: str
    dataset: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class DatasetFacts:
    title: str
    checksum: str
    sizes: Mapping[str, int]  # by split
    classes: int
    made_splits: Sequence[str]  # those that the source did not give
    warnings: Sequence[Finding]
    complete: bool  # as large as published


@dataclass(frozen=True)
class WeightsFacts:
    checksum: str
    source: str


@dataclass(frozen=True, kw_only=True)
class JobUsage:
    rule: str
    job: str
    seconds: float
    peak_mb: float
    device: str


@dataclass(frozen=True, kw_only=True)
class Experiment:
    name: str
    note: str = ""
    paper: Sequence[str] = ()  # whose claims to judge
    config: dict[str, Any] = field(default_factory=dict)  # resolved, to be shown as it is
    export: bool = True  # whether the recommended models are written
    not_run: Sequence[NotRun] = ()
    settings: AnalysisSettings = field(default_factory=AnalysisSettings)
    studies: Sequence[StudyEntry] = ()
    # Known only once the jobs have run.
    datasets: Mapping[str, DatasetFacts] = field(default_factory=dict)
    weights: Mapping[str, WeightsFacts] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)
    usage: Sequence[JobUsage] = ()
