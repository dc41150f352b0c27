"""All that the figures, the page and the terminal summary are made from."""

import json
import shlex
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from frozencal.analysis.results import Scores
from frozencal.analysis.studies import Experiment, JobUsage, StudyEntry
from frozencal.findings import Finding
from frozencal.model.audit import Audit, Thumbnails
from frozencal.model.recommendation import Recommendation, Recommendations
from frozencal.registry import Method, Role

# One study's rows of each table, and the readable names of its candidates.

RECOMMENDED, BASELINE = "Recommended model", "Baseline model"
_VARIANTS = {"1L": "last layer", "2L": "two layers"}
_CONDITIONINGS = {"raw": "raw", "standardize": "standardised", "whiten": "whitened"}


def protocol_in_words(name: str) -> str:
    return name.replace("few_shot", "few-shot").replace("_", " ") or "linear probes"


def variant_in_words(variant: str) -> str:
    return _VARIANTS.get(variant, variant)


def rival_of(choice: Recommendation) -> tuple[str, Scores] | None:
    """The baseline's candidate and its test scores as a model, unless it is the model itself."""
    baseline = choice.baseline
    if baseline and baseline.as_model and baseline.candidate != choice.candidate:
        return baseline.candidate, baseline.as_model
    return None


@dataclass(frozen=True)
class StudyTables:
    """`study["summary"]` is the study's rows of the summary table, and so on."""

    entry: StudyEntry
    tables: Mapping[str, pd.DataFrame]
    model: Recommendation | None = None  # the dataset's recommended model, if it is this study's

    def __getitem__(self, table: str) -> pd.DataFrame:
        return self.tables[table]

    @property
    def recommended(self) -> str:
        """The candidate that the recommended model is built from, if any."""
        return self.model.candidate if self.model else ""

    @property
    def probing(self) -> bool:
        return self.entry.track == "probing"

    @property
    def given(self) -> bool:
        """Whether it scores the user's own predictions, with no backbone and no training."""
        return self.entry.has_given_predictions

    @property
    def protocol(self) -> str:
        return protocol_in_words(self.entry.protocol)

    @property
    def features(self) -> str:
        """How they were conditioned, where the setting is run in several ways."""
        name = self.entry.conditioning
        return f"{_CONDITIONINGS.get(name, name)} features" if name else ""

    @property
    def setting(self) -> str:
        """Dataset and backbone, with every qualifier that must stay beside the study's numbers."""
        entry = self.entry
        source = entry.dataset if self.given else f"{entry.dataset} / {entry.backbone}"
        parts = [source, entry.held_out and f"{entry.held_out} held out", self.features]
        return ", ".join(filter(None, parts)) + (" (miniature)" if entry.miniature else "")

    @property
    def label(self) -> str:
        if self.given:
            return f"{self.setting}: your predictions"
        return f"{self.setting}: {'' if self.probing else 'prompts, '}{self.protocol}"

    def on_test(self, table: str) -> pd.DataFrame:
        rows = self[table]
        return rows[rows["eval_set"] == "test"]

    @cached_property
    def against_baseline(self) -> pd.DataFrame:
        """The test set's comparisons of each method with its baseline."""
        rows = self.on_test("significance")
        return rows[rows["comparison"] == "vs_baseline"]

    def has_role(self, methods: pd.Series, role: Role) -> pd.Series:
        return methods.isin(
            [name for name, each in self.entry.methods.items() if each.role == role]
        )

    def method_titles(self, methods: Iterable[str]) -> list[str]:
        return [self.entry.title_of(name) for name in methods]

    @property
    def legend_order(self) -> list[str]:
        """The titles of its methods, which fixes each one's mark in all of its figures."""
        names = self["summary"]["objective"].unique()
        return self.method_titles(
            sorted(names, key=lambda n: self.entry.method(n).role != "baseline")
        )

    def methods_of(self, candidate: str) -> list[Method]:
        """Its objective or head, then any calibrator."""
        row = self._candidates[candidate]
        return [self.entry.method(name) for name in (row["objective"], row["calibrator"]) if name]

    def method_title(self, candidate: str) -> str:
        """Such as "Cross-entropy + temperature scaling"."""
        return self.entry.title_of(*(each.name for each in self.methods_of(candidate)))

    def title(self, candidate: str) -> str:
        """The method's title, with whatever tells this candidate from the method's others."""
        row, rows = self._candidates[candidate], self._candidates.values()
        details = []
        if any(other["variant"] != row["variant"] for other in rows):
            details.append(variant_in_words(row["variant"]))
        if not self.probing and row["shots"]:
            if (
                len({other["params"] for other in rows if other["objective"] == row["objective"]})
                > 1
            ):
                details += [
                    f"{name}={value:g}" for name, value in json.loads(row["params"]).items()
                ]
            details.append(f"{row['shots']:.0f}-shot")
        return self.method_title(candidate) + (f" ({', '.join(details)})" if details else "")

    @cached_property
    def as_models(self) -> pd.DataFrame:
        """The test scores of the recommended model and of its baseline, as rows of the summary.

        Each is one model, where a method's row is a mean over seeds. So each has its own `name`.
        """
        chosen, rows = self.model, []
        if chosen and chosen.noun == "image":  # scores of cases do not compare with these
            models = [(RECOMMENDED, chosen.candidate, chosen.test)]
            if baseline := rival_of(chosen):
                models.append((BASELINE, *baseline))
            rows = [
                self._candidates[candidate] | {"name": name, **scores}
                for name, candidate, scores in models
            ]
        return pd.DataFrame(rows).reindex(columns=[*self["summary"].columns, "name"])

    @cached_property
    def finalists(self) -> pd.DataFrame:
        """Test rows of the summary, for prompts only the selected ones with the most shots."""
        rows = self.on_test("summary")
        if self.probing:
            return rows
        rows = rows[rows["selected"].astype(bool)]
        return rows[rows["shots"].isin([0, rows["shots"].max()])]

    @cached_property
    def uncalibrated_finalists(self) -> pd.DataFrame:
        return self.finalists[self.finalists["calibrator"] == ""]

    @cached_property
    def leaders(self) -> list[str]:
        """The baseline and its best rivals. Test scores play no part in choosing them."""
        plain = self.uncalibrated_finalists
        if not self.probing:
            return list(plain["candidate"].unique())
        baseline = self.against_baseline["b"][:1]
        rivals = plain[~self.has_role(plain["objective"], "baseline")]
        best = (rivals if len(rivals) else plain).sort_values("val_ece", kind="stable")
        return list(dict.fromkeys([*baseline, *best["candidate"][:1]]))

    @cached_property
    def headliners(self) -> list[str]:
        """The few candidates to draw in detail: the leaders, between plain and recommended."""
        rows = self.uncalibrated_finalists.sort_values("val_ece", kind="stable")
        plain = rows[self.has_role(rows["objective"], "baseline") & self.probing]["candidate"][:1]
        return [name for name in dict.fromkeys([*plain, *self.leaders, self.recommended]) if name]

    @cached_property
    def _candidates(self) -> dict[str, dict[Hashable, Any]]:
        """A row of the summary for each."""
        rows = self["summary"][
            ["candidate", "objective", "calibrator", "variant", "shots", "params"]
        ]
        return {row["candidate"]: row for row in rows.to_dict("records")}


TABLES_READ = (
    *("summary", "best", "significance", "reliability", "budget", "sweep", "prompting"),
    *("confusion", "coverage", "images", "backbones", "warnings"),
)
# Findings of a dataset that are no trouble. Each names a `backbone` that lost a race.
RACE_CODES = ("lost_on_sample", "runner_up")
_PRECOMPUTED = "precomputed"  # stands in a setting for the backbone of a dataset of features


@dataclass(frozen=True)
class RecommendedModel:
    choice: Recommendation
    study: StudyTables
    folder: str  # where it is exported, or "" if it is not
    audit: Audit | None
    thumbnails: Thumbnails
    sizes: Mapping[str, int] = field(default_factory=dict)  # of its whole dataset, by split
    losers: Sequence[Finding] = ()  # why other backbones made no model

    @property
    def noun(self) -> str:
        return self.choice.noun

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
        chosen = {each.study: each for each in self.recommendations.recommendations}
        tables = {name: self.tables[name] for name in TABLES_READ}
        for name in ("summary", "significance"):  # a probe has no shots, and NaN compares as False
            tables[name] = tables[name].astype({"shots": float})
        return [
            StudyTables(
                entry,
                {name: rows[rows["study"] == entry.id] for name, rows in tables.items()},
                chosen.get(entry.id),
            )
            for entry in self.experiment.studies
        ]

    @cached_property
    def models(self) -> list[RecommendedModel]:
        studies = {study.entry.id: study for study in self.studies}
        datasets = self.experiment.datasets
        sizes = {name: facts.sizes for name, facts in datasets.items()}
        losers = {
            (name, "probing"): [each for each in facts.warnings if each.code in RACE_CODES]
            for name, facts in datasets.items()
        }
        return [
            RecommendedModel(
                choice,
                studies[choice.study],
                f"results/{self.experiment.name}/models/{choice.model}" * self.experiment.export,
                self.audits.get(choice.study),
                self.thumbnails.get(choice.study, {}),
                sizes.get(choice.dataset, {}),
                losers.get((choice.dataset, choice.track), ()),
            )
            for choice in self.recommendations.recommendations
        ]


def usage_by_rule(usage: Sequence[JobUsage]) -> pd.DataFrame:
    """Jobs, total and longest seconds, peak megabytes and devices, indexed by rule."""
    columns = ["rule", "seconds", "peak_mb", "device"]
    jobs = pd.DataFrame(map(vars, usage), columns=columns)
    jobs = jobs.astype({"seconds": float, "peak_mb": float})
    return jobs.groupby("rule", sort=False).agg(
        jobs=("seconds", "size"),
        seconds=("seconds", "sum"),
        longest=("seconds", "max"),
        peak_mb=("peak_mb", "max"),
        devices=("device", lambda devices: ", ".join(sorted(set(devices.dropna())))),
    )


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
