"""The page's tables of a study's scores and tests, and of the means over held-out domains."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd

from frozencal.analysis.columns import columns_of_tables
from frozencal.papers.measurements import too_few_examples
from frozencal.papers.probing import UNTESTED
from frozencal.records.shown import ShownTable, percent, signed
from frozencal.report.studies import StudyTables
from frozencal.report.table_builder import table
from frozencal.report.wording import number

_ECE_KINDS = {
    "ece_equal_mass": "Equal-mass ECE %",
    "ece_classwise": "Classwise ECE %",
    "ece_debiased": "Debiased ECE %",
}


def study_tables(study: StudyTables) -> list[ShownTable]:
    mark = " (miniature)" if study.entry.miniature else ""
    where = "the held-out domain" if study.entry.held_out else "the test set"
    summary = study["summary"]
    scores = study.on_test("summary").sort_values(["classes", "val_nll"], kind="stable")
    shifted = summary[(summary["eval_set"] != "test") & summary["candidate"].isin(study.headliners)]
    tests = study.against_baseline
    own_metrics = summary.columns.difference(columns_of_tables()["summary"])
    about_seeds = "Means over separately trained seeds, ± one standard deviation. "
    if study.recommended:
        about_seeds += "The recommended model is one model, so it can differ from its row here. "
    about_seed_tests = "The t-test and Wilcoxon's compare seeds, which share one test set. "
    if study.given:
        about_seeds = about_seed_tests = ""
    return [
        table(
            "summary",
            f"Scores on {where}{mark}",
            f"{about_seeds}In order of validation NLL. Source: tables/summary.csv.",
            scores.itertuples(),
            lambda row: (
                _score_entries(study, row)
                | {
                    study.entry.title_of(name): number(getattr(row, name), ".4g")
                    for name in own_metrics
                }
            ),
        ),
        table(
            "significance",
            f"What is beyond noise{mark}",
            f"A minus B in points, on {where}, with paired bootstrap intervals. "
            f"Only the interval and the noise floor name a winner. {about_seed_tests}"
            "Holm-adjusted p-values are in brackets. Source: tables/significance.csv.",
            tests.assign(untested=too_few_examples(tests)).itertuples(),
            partial(_comparison_entries, study),
        ),
        table(
            "shift",
            f"Scores on shifted sets{mark}",
            "The candidates in the figures; tables/summary.csv has all of them.",
            shifted.itertuples(),
            lambda row: _score_entries(study, row, scored_on=str(row.eval_set)),
        ),
    ]


def _subset(row: Any) -> str:
    return row.classes if row.classes in ("base", "new") else ""


def _score_entries(study: StudyTables, row: Any, scored_on: str = "") -> dict[str, str]:
    return {
        "Method": study.title(row.candidate),
        "Scored on": scored_on,
        "Classes": _subset(row),
        "Accuracy %": percent(row.accuracy, row.accuracy_sd),
        "ECE %": percent(row.ece, row.ece_sd),
        "Noise floor %": f"{percent(row.ece_floor)} to {percent(row.ece_floor_high)}",
        "NLL": number(row.nll),
        "Balanced accuracy %": percent(row.balanced_accuracy),
        "Validation NLL": number(row.val_nll),
        "Validation ECE %": percent(row.val_ece),
        **{heading: percent(getattr(row, name)) for name, heading in _ECE_KINDS.items()},
        "Brier": number(row.brier),
        "AUROC": number(row.auroc),
        "AURC": number(row.aurc),
        "Parameters": row.params.strip("{}").replace('"', "").replace(": ", "="),
        "Name in the CSV files": row.candidate,
    }


def _comparison_entries(study: StudyTables, row: Any) -> dict[str, str]:
    def p_values(test: str) -> str:
        raw, adjusted = (number(getattr(row, name), ".2g") for name in (test, f"{test}_holm"))
        return f"{raw} ({adjusted})" if adjusted else raw

    over_seeds = {
        "p, t-test": p_values("p_t") or UNTESTED,
        "p, Wilcoxon": number(row.p_wilcoxon, ".3g") or UNTESTED,
        "Seeds won/tied/lost": f"{row.wins:.0f}/{row.ties:.0f}/{row.losses:.0f}",
    }
    winner = {row.a: "A", row.b: "B"}.get(row.winner, UNTESTED if row.untested else "neither")
    return {
        "A": study.title(row.a),
        "Classes": _subset(row),
        "Score": "ECE" if row.metric == "ece" else row.metric,
        "Winner": winner,
        "Difference": signed(row.difference),
        "Interval": f"{signed(row.ci_low)} to {signed(row.ci_high)}",
        "B": study.title(row.b),
        "Effect size": number(row.effect_size, ".2f"),
        "p, bootstrap": p_values("p_bootstrap"),
        **({} if study.given else over_seeds),
        "Note": study.with_titles(row.note),
    }


def held_out_means(studies: Sequence[StudyTables]) -> pd.DataFrame:
    """Each method's unweighted mean over a setting's held-out domains, if it ran on all of them."""
    settings: dict[str, list[pd.DataFrame]] = {}
    for study in (study for study in studies if study.entry.held_out):
        entry, rows = study.entry, study.uncalibrated_finalists
        setting = f"{entry.dataset} / {entry.backbone}{' (miniature)' * entry.miniature}"
        setting += f": {study.protocol}"
        rows = rows.assign(method=study.method_titles(rows["method"]))
        settings.setdefault(setting, []).append(rows)
    means = [
        (setting, len(domains), method, rows["accuracy"].mean(), rows["ece"].mean())
        for setting, domains in settings.items()
        for method, rows in pd.concat(domains).groupby("method", sort=False)
        if len(rows) == len(domains) > 1
    ]
    return pd.DataFrame(means, columns=["setting", "domains", "method", "accuracy", "ece"])


def held_out_table(studies: Sequence[StudyTables]) -> ShownTable:
    return table(
        "held_out",
        "Mean over held-out domains",
        "Each domain is left out of training in turn, and counts equally. At the most shots.",
        held_out_means(studies).itertuples(),
        lambda row: {
            "Method": row.method,
            "Accuracy %": percent(row.accuracy),
            "ECE %": percent(row.ece),
            "Setting": row.setting,
            "Domains": row.domains,
        },
    )
