"""The published numbers, and an experiment's own in the same terms."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from importlib.resources import files
from typing import Self

import numpy as np
import pandas as pd

from frozencal.analysis.studies import Experiment
from frozencal.papers.shown import ShownTable

# The published numbers. Their files hold percent, as printed; these functions return fractions.

ROLES = {"ts": "TS", "best_lp": "Best LP", "best_v": "Best V"}
METHOD_TITLES = {
    "zero_shot": "CLIP zero-shot",
    "coop": "CoOp",
    "coop_fim": "CoOp+FIM",
    "coop_cmp": "CoOp+CMP",
    "calshift": "CalShift (both)",
}
CALSHIFT_BACKBONE = "clip_b16"
PROBING_COST = "9 to 10 s and 32 to 52 MB of GPU memory, for one configuration on an RTX 4090"

# How we read each of CalShift's tables.
PROTOCOLS = {
    1: ["few_shot"],
    2: ["base_to_new"],
    3: ["shift", "leave_one_domain_out"],
    4: ["base_to_new"],
    5: ["base_to_new"],
    6: ["lambda_sweep"],
    7: ["lambda_sweep"],
}


def probing_scores() -> pd.DataFrame:
    """A row per ECE of Tables 1 and 3: table, dataset, backbone, role, published."""
    return _one_score_a_row(_read("probing"), list(ROLES), "role")


def probing_outcomes() -> pd.DataFrame:
    """A row per paired test behind Table 2: comparison, dataset, backbone, outcome."""
    return _read("probing_outcomes")


def calshift_scores() -> pd.DataFrame:
    """A row per score of Tables 1 to 7, with the protocol and classes that we read it as.

    `domains` is how many held-out domains the score is a mean over, and otherwise 1.
    """
    scores = _one_score_a_row(_read("calshift"), list(METHOD_TITLES), "method")
    return scores.assign(
        backbone=CALSHIFT_BACKBONE,
        protocol=[
            "leave_one_domain_out" if row.domains > 1 else PROTOCOLS[row.table][0]
            for row in scores.itertuples()
        ],
        classes=["all" if table == 3 else "base" for table in scores.table],
        lambda1=scores["lambda"].where(scores.method == "coop_fim", 0.0),
        lambda2=scores["lambda"].where(scores.method == "coop_cmp", 0.0),
    ).drop(columns="lambda")


def reference_accuracies() -> pd.DataFrame:
    """Zero-shot and CoOp accuracies of OpenAI's ViT-B/16, as reprinted by other papers."""
    references = _read("references").rename(columns={"accuracy": "published"})
    return references.assign(backbone=CALSHIFT_BACKBONE, published=references.published / 100)


def inconsistencies() -> pd.DataFrame:
    return _read("inconsistencies")


def _read(name: str) -> pd.DataFrame:
    with (files("frozencal.papers") / "published" / f"{name}.csv").open("rb") as file:
        return pd.read_csv(file)


def _one_score_a_row(printed: pd.DataFrame, columns: list[str], name: str) -> pd.DataFrame:
    keys = [column for column in printed if column not in columns]
    scores = printed.melt(keys, var_name=name, value_name="published", ignore_index=False).dropna()
    scores = scores.sort_index(kind="stable").reset_index(drop=True)
    return scores.assign(published=scores.published / 100)


# An experiment's analysis tables, with what a comparison to a paper must know of each study.

HELD_OUT = "held_out"  # replaces the eval_set "test" where that is a held-out domain

# A CPU cannot encode a new view for every epoch. Such scores are shown, but decide no claim.
OTHER_VIEWS = "not the paper's prompting.views"

_STUDY_COLUMNS = ["track", "dataset", "backbone", "family", "protocol", "held_out", "trained_on"]
_TEXT_COLUMNS = [
    *["study", "eval_set", "classes", "candidate", "method", "calibrator", "role", "chosen_on"],
    *["comparison", "metric", "a", "b", "method_a", "method_b", "seed_verdict", "winner", "note"],
]


@dataclass(frozen=True)
class PaperTable:
    """One table in both its forms: `values` holds fractions for the CSV, `shown` holds text."""

    values: pd.DataFrame
    shown: ShownTable

    @classmethod
    def of(
        cls, name: str, title: str, caption: str, values: pd.DataFrame, text: pd.DataFrame
    ) -> Self:
        """Pair the two forms, leaving out of the display the columns that say nothing."""
        return cls(values, ShownTable(name, title, caption, text.loc[:, (text != "").any()]))


@dataclass(frozen=True)
class Measurements:
    """Our results, ready to stand beside a paper's.

    Every row has its study's columns, a `setting` (its label), and `changes`: why the study does
    not follow the paper's recipe, or "" if it does.
    """

    studies: pd.DataFrame
    not_run: pd.DataFrame
    summary: pd.DataFrame
    best: pd.DataFrame
    significance: pd.DataFrame
    prompts: pd.DataFrame  # a row a seed, for CalShift's five methods without a calibrator

    @classmethod
    def of(cls, experiment: Experiment, tables: Mapping[str, pd.DataFrame]) -> Self:
        studies = _studies(experiment)
        summary, best, significance, prompts = (
            _with_studies(tables[name], studies)
            for name in ("summary", "best", "significance", "prompting")
        )
        prompts = prompts[prompts.method.isin(list(METHOD_TITLES))]
        # A penalty that a method lacks has weight 0.
        prompts = prompts.astype({"lambda1": float, "lambda2": float, "shots": int})
        prompts = prompts.fillna({"lambda1": 0.0, "lambda2": 0.0})
        return cls(studies, _not_run(experiment), summary, best, significance, prompts)

    def faithful(self, *allowed: str) -> Self:
        """Only the studies that follow the papers' recipe, or differ by one `allowed` change."""
        names = ("summary", "best", "significance", "prompts")
        frames = {name: getattr(self, name) for name in names}
        kept = {name: each[each.changes.isin(["", *allowed])] for name, each in frames.items()}
        return replace(self, **kept)

    def why_not_run(self, dataset: str, backbone: str, protocol: str | None) -> str:
        """Why a setting has no faithful result under `protocol` (None: any), if that is known."""
        wanted = {"dataset": dataset, "backbone": backbone}
        if protocol is not None:
            wanted["protocol"] = protocol
        changes = [t for t in where(self.studies, **wanted).changes if t not in ("", OTHER_VIEWS)]
        reasons = [f"ran only with changes: {text}" for text in changes]
        return next(iter([*reasons, *where(self.not_run, **wanted).reason]), "")


def where(frame: pd.DataFrame, **values: object) -> pd.DataFrame:
    """The rows whose columns have all these values."""
    return frame[np.all([frame[column] == value for column, value in values.items()], axis=0)]


def too_few_examples(comparisons: pd.DataFrame) -> pd.Series:
    """The comparisons that name no winner because the test set is too small to resample."""
    return comparisons["too_few_examples"].eq(True)


def setting_label(dataset: str, backbone: str, miniature: bool = False) -> str:
    return f"{dataset}/{backbone}" + (" (miniature)" if miniature else "")


def _studies(experiment: Experiment) -> pd.DataFrame:
    rows = [
        {
            "study": study.id,
            **{column: getattr(study, column) for column in _STUDY_COLUMNS},
            "miniature": study.miniature,
            "setting": setting_label(study.dataset, study.backbone, study.miniature)
            + (f", {study.conditioning}" if study.conditioning else ""),
            "changes": "; ".join([*["miniature"] * study.miniature, *study.deviations]),
        }
        for study in experiment.studies
    ]
    columns = ["study", *_STUDY_COLUMNS, "miniature", "setting", "changes"]
    return pd.DataFrame(rows, columns=columns).astype({"study": str})


def _not_run(experiment: Experiment) -> pd.DataFrame:
    backbones = experiment.config.get("backbones", {})
    rows = [
        {
            **asdict(entry),
            "setting": setting_label(entry.dataset, entry.backbone),
            "family": backbones.get(entry.backbone, {}).get("family", "other"),
        }
        for entry in experiment.not_run
    ]
    columns = ["track", "dataset", "backbone", "protocol", "reason", "setting", "family"]
    return pd.DataFrame(rows, columns=columns)


def _with_studies(table: pd.DataFrame, studies: pd.DataFrame) -> pd.DataFrame:
    text = table.columns.intersection(_TEXT_COLUMNS)
    table = table.assign(
        **{name: table[name].astype(object).fillna("").astype(str) for name in text}
    )
    table = table.drop(columns=studies.columns.drop("study"), errors="ignore")
    table = studies.merge(table, on="study")
    if "shots" in table:
        table["shots"] = table.shots.astype(float)
    if "eval_set" in table:
        is_held_out = (table.held_out != "") & (table.eval_set == "test")
        table["eval_set"] = table.eval_set.mask(is_held_out, HELD_OUT)
    return table
