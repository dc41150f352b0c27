"""A study is one set of comparable runs, and an experiment is the studies of one config."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from frozencal.files import PathLike, from_plain, read_json, to_plain, write_json
from frozencal.findings import Finding
from frozencal.heads import Head, Heads, Run
from frozencal.registry import Method

# A study is one set of comparable runs: a dataset, a backbone and perhaps a protocol.

Track = Literal["probing", "prompting"]


@dataclass(frozen=True, kw_only=True)
class Study:
    track: Track
    dataset: str
    backbone: str
    family: str = "other"  # of the backbone
    protocol: str = ""
    held_out: str = ""  # the domain left out of training
    trained_on: str = "all"  # the classes: all or base
    conditioning: str = ""  # set where a setting is run under several
    folds: bool = False  # each seed validates on another fold
    miniature: bool = False
    methods: Mapping[str, Method] = field(default_factory=dict)  # its calibrators too

    @property
    def id(self) -> str:
        parts = [self.dataset, self.backbone, self.protocol, self.held_out, self.conditioning]
        return "/".join(filter(None, parts))

    @property
    def model_name(self) -> str | None:
        """The folder under models/ that it competes for, if its heads cover the whole dataset."""
        if self.track == "probing":
            return self.dataset
        is_whole = self.protocol == "few_shot" and self.trained_on == "all"
        return f"{self.dataset}.prompt" if is_whole else None

    @property
    def has_given_predictions(self) -> bool:
        """Whether it scores a user's own predictions, and trains nothing."""
        return any(method.role == "given" for method in self.methods.values())

    def method(self, name: str) -> Method:
        """An objective, head or calibrator. One that is not described goes by its name."""
        return self.methods.get(name) or Method(name, name)

    def title_of(self, objective: str, calibrator: str = "") -> str:
        """Such as "Cross-entropy + temperature scaling"."""
        return " + ".join(self.method(name).title for name in (objective, calibrator) if name)


@dataclass(frozen=True, kw_only=True)
class AnalysisSettings:
    """How studies are calibrated, scored and compared. config/README.md explains each field."""

    alpha: float = 0.05
    bins: int = 15
    resamples: int = 1000
    calibrators: Sequence[str] = ()
    ts_on_all: bool = True
    select_on: str = "auto"


GIVEN = Method("given", "Your model", "The predictions as you gave them.", role="given")
GIVEN_SEED = 0


def identity_heads(classes: Sequence[str]) -> Heads:
    weight, bias = np.eye(len(classes), dtype=np.float32), np.zeros(len(classes), np.float32)
    return Heads([Head(Run(method=GIVEN.name, seed=GIVEN_SEED), weight, bias)], classes)


# experiment.json: what was run, on which data and weights, with what, and at what cost.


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
class BackboneCost:
    """Its time is over all that an experiment's jobs encoded, and None if they found it cached."""

    megabytes: float  # of its weights
    seconds_an_image: float | None = None
    measured_on: str = ""  # the devices, and the CPU's threads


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
    backbone_costs: Mapping[str, BackboneCost] = field(default_factory=dict)  # by backbone


def write_experiment(path: PathLike, experiment: Experiment) -> None:
    plain = to_plain(experiment)
    studies = zip(experiment.studies, plain["studies"], strict=True)
    plain["studies"] = [{"id": study.id, **fields} for study, fields in studies]
    write_json(path, "experiment", plain)


def read_experiment(path: PathLike) -> Experiment:
    return from_plain(Experiment, read_json(path, "experiment"), path)
