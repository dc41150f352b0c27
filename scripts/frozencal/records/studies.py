"""A study is one set of comparable runs: a dataset, a backbone and perhaps a protocol."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from frozencal.records.methods import Method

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
        """An objective, head or calibrator. An old archive knows a user's own only by name."""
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
    target_error: float = 0.05  # read only when an archive of the first release is rebuilt
