"""All that the figures, the page and the terminal summary are made from."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from frozencal.records.audit import Audit, Thumbnails
from frozencal.records.experiment import Experiment
from frozencal.records.recommendations import Recommendation, Recommendations
from frozencal.report.studies import StudyTables

TABLES_READ = (
    *("summary", "best", "significance", "reliability", "budget", "sweep", "prompting"),
    *("confusion", "coverage", "images", "warnings"),
)
_PRECOMPUTED = "precomputed"  # stands in a setting for the backbone of a dataset of features


@dataclass(frozen=True)
class RecommendedModel:
    choice: Recommendation
    study: StudyTables
    folder: str  # where it is exported, or "" if it is not
    audit: Audit | None
    thumbnails: Thumbnails

    @property
    def subject(self) -> str:
        """Its dataset, with whatever must stay beside its numbers."""
        notes = ["prompts"] * (not self.study.probing) + ["miniature"] * self.study.entry.miniature
        return self.choice.dataset + (f" ({', '.join(notes)})" if notes else "")

    @property
    def title(self) -> str:
        title = self.study.title(self.choice.candidate)
        backbone = "your features" if self.choice.backbone == _PRECOMPUTED else self.choice.backbone
        return title if self.study.given else f"{title} on {backbone}"

    @property
    def predict_command(self) -> str:
        """How to label new images, or "" if the model is not exported or has no backbone."""
        if not self.folder or self.study.given or self.choice.backbone == _PRECOMPUTED:
            return ""
        return f"frozencal predict {shlex.quote(self.folder)} IMAGES"


@dataclass(frozen=True)
class Contents:
    experiment: Experiment
    tables: Mapping[str, pd.DataFrame]
    recommendations: Recommendations
    audits: Mapping[str, Audit] = field(default_factory=dict)  # by study
    thumbnails: Mapping[str, Thumbnails] = field(default_factory=dict)  # by study

    @cached_property
    def studies(self) -> list[StudyTables]:
        chosen = {each.study: each.candidate for each in self.recommendations.recommendations}
        tables = {name: self.tables[name] for name in TABLES_READ}
        for name in ("summary", "significance"):  # a probe has no shots, and NaN compares as False
            tables[name] = tables[name].astype({"shots": float})
        return [
            StudyTables(
                entry,
                {name: rows[rows["study"] == entry.id] for name, rows in tables.items()},
                chosen.get(entry.id, ""),
            )
            for entry in self.experiment.studies
        ]

    @cached_property
    def models(self) -> list[RecommendedModel]:
        studies = {study.entry.id: study for study in self.studies}
        return [
            RecommendedModel(
                choice,
                studies[choice.study],
                f"results/{self.experiment.name}/models/{choice.model}" * self.experiment.export,
                self.audits.get(choice.study),
                self.thumbnails.get(choice.study, {}),
            )
            for choice in self.recommendations.recommendations
        ]
