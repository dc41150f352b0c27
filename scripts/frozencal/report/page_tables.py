"""The page's own tables: a study's scores and tests, and the experiment's cost and provenance."""

from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd

from frozencal.report.shown import ShownTable, percent, signed
from frozencal.report.studies import Study, protocol_in_words
from frozencal.report.usage import usage_by_rule
from frozencal.storage.files import Record

MOST_ROWS = 200  # the CSV files hold the rest


def table(
    name: str, title: str, caption: str, rows: Iterable[Any], cells: Callable[[Any], Record]
) -> ShownTable:
    """Build a table from a function that writes one row. Columns left empty are dropped."""
    frame = pd.DataFrame(map(cells, rows)).fillna("").astype(str)
    if len(frame) > MOST_ROWS:
        caption += f" These are the first {MOST_ROWS} of {len(frame):,} rows."
    return ShownTable(name, title, caption, frame.loc[:, (frame != "").any()].head(MOST_ROWS))


def number(value: float | None, form: str = ".3f") -> str:
    return "" if value is None or pd.isna(value) else format(value, form)


def study_tables(study: Study) -> list[ShownTable]:
    mark = " (miniature)" if study.record["miniature"] else ""
    scores = study.on_test("summary").sort_values(["classes", "val_ece"], kind="stable")
    where = "the held-out domain" if study.record["held_out"] else "the test set"
    shifted = study["summary"].drop(scores.index)
    shifted = shifted[shifted["candidate"].isin(study.headliners())]
    return [
        table(
            "summary",
            f"Scores on {where}{mark}",
            "Means over seeds, ± one standard deviation, in order of validation ECE. The noise "
            "floor's 97.5th percentile is in brackets. Source: tables/summary.csv.",
            scores.to_dict("records"),
            _score_cells,
        ),
        table(
            "significance",
            f"What is beyond noise{mark}",
            f"A minus B in points, on {where}, with paired bootstrap intervals. "
            "Only the interval and the noise floor name a winner. The t-test and Wilcoxon's "
            "compare seeds, which share one test set; with five seeds Wilcoxon's p cannot go below "
            "0.0625. Holm-adjusted p-values are in brackets. Source: tables/significance.csv.",
            study.on_test("significance").to_dict("records"),
            _comparison_cells,
        ),
        table(
            "shift",
            f"Scores on other sets{mark}",
            "The candidates in the figures; tables/summary.csv has all of them.",
            shifted.to_dict("records"),
            lambda row: {"Scored on": row["eval_set"], **_score_cells(row), "Parameters": ""},
        ),
    ]


def _subset(row: Record) -> str:
    return row["classes"] if row["classes"] in ("base", "new") else ""


def _score_cells(row: Record) -> Record:
    return {
        "Candidate": row["candidate"],
        "Classes": _subset(row),
        "Validation ECE %": percent(row["val_ece"]),
        "Validation NLL": number(row["val_nll"]),
        "Accuracy %": percent(row["accuracy"], row["accuracy_sd"]),
        "ECE %": percent(row["ece"], row["ece_sd"]),
        "Noise floor %": f"{percent(row['ece_floor'])} ({percent(row['ece_floor_high'])})",
        "Equal-mass ECE %": percent(row["ece_equal_mass"]),
        "Classwise ECE %": percent(row["ece_classwise"]),
        "Debiased ECE %": percent(row["ece_debiased"]),
        "NLL": number(row["nll"]),
        "Brier": number(row["brier"]),
        "Balanced accuracy %": percent(row["balanced_accuracy"]),
        "AUROC": number(row["auroc"]),
        "AURC": number(row["aurc"]),
        "Parameters": row["params"].strip("{}").replace('"', "").replace(": ", "="),
    }


def _comparison_cells(row: Record) -> Record:
    def p_values(test: str) -> str:
        raw, adjusted = (number(row[column], ".2g") for column in (test, f"{test}_holm"))
        return f"{raw} ({adjusted})" if adjusted else raw

    return {
        "A": row["a"],
        "B": row["b"],
        "Classes": _subset(row),
        "Score": "ECE" if row["metric"] == "ece" else row["metric"],
        "Difference": signed(row["difference"]),
        "Interval": f"{signed(row['ci_low'])} to {signed(row['ci_high'])}",
        "Winner": row["winner"] or "none",
        "Comparison": row["comparison"].replace("_", " "),
        "Chosen on": row["chosen_on"],
        "Effect size": number(row["effect_size"], ".2f"),
        "p, bootstrap": p_values("p_bootstrap"),
        "p, t-test": p_values("p_t"),
        "p, Wilcoxon": number(row["p_wilcoxon"], ".3g"),
        "Seeds won/tied/lost": "/".join(number(row[n], ".0f") for n in ("wins", "ties", "losses")),
        "Note": row["note"],
    }


def not_run_table(experiment: Record) -> ShownTable:
    return table(
        "not_run",
        "Not run",
        "These have no result here and count in no finding.",
        experiment["not_run"],
        lambda entry: {
            "Dataset": entry["dataset"],
            "Backbone": entry["backbone"],
            "Study": protocol_in_words(entry["protocol"]),
            "Reason": entry["reason"],
        },
    )


def usage_table(experiment: Record) -> ShownTable:
    return table(
        "usage",
        "By rule",
        "",
        usage_by_rule(experiment).reset_index().to_dict("records"),
        lambda rule: {
            "Rule": rule["rule"],
            "Jobs": f"{rule['jobs']:,}",
            "All jobs, s": number(rule["seconds"], ",.1f"),
            "Longest job, s": number(rule["longest"], ",.1f"),
            "Peak memory, MB": number(rule["peak_mb"], ",.0f"),
            "Device": rule["devices"],
        },
    )


def provenance_tables(experiment: Record) -> list[ShownTable]:
    return [
        table(
            "datasets",
            "Datasets",
            "Where seeds hold out folds, these are dealt from train and val together.",
            experiment["datasets"].items(),
            lambda item: {
                "Dataset": item[0],
                "Classes": item[1]["classes"],
                **{split.capitalize(): f"{size:,}" for split, size in item[1]["sizes"].items()},
                "Splits made here": ", ".join(item[1]["made_splits"]) or "none",
                "Checksum": item[1]["checksum"],
            },
        ),
        table(
            "weights",
            "Weights",
            "",
            experiment["weights"].items(),
            lambda item: {
                "Backbone": item[0],
                "Source": item[1]["source"],
                "Checksum": item[1]["checksum"],
            },
        ),
    ]
