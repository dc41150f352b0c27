"""A recommendation as the page shows it: its scores, its confusions and when it abstains."""

from dataclasses import dataclass

import pandas as pd

from frozencal.report.page_tables import number, table
from frozencal.report.shown import ShownTable, percent
from frozencal.report.studies import Study
from frozencal.storage.files import Record

LARGEST_MATRIX = 20  # classes; beyond that, the commonest confusions are listed instead
MOST_CONFUSIONS = 25


@dataclass(frozen=True)
class Advice:
    subject: str
    candidate: str
    reason: str
    scores: dict[str, str]
    abstention: str
    matrix: pd.DataFrame | None
    tables: list[ShownTable]


def advise(study: Study, recommendation: Record) -> Advice:
    candidate, test = recommendation["candidate"], recommendation["test"]
    confusion, abstention, recall = (
        study[name][study[name]["candidate"] == candidate]
        for name in ("confusion", "abstention", "recall")
    )
    classes = list(
        dict.fromkeys([*abstention["class"], *confusion["true"], *confusion["predicted"]])
    )
    tables = [_per_class(abstention, recall)]
    matrix = None
    if 0 < len(classes) <= LARGEST_MATRIX:
        counts = confusion.groupby(["true", "predicted"])["count"].sum().unstack(fill_value=0)
        matrix = counts.reindex(index=classes, columns=classes, fill_value=0).astype(int)
    else:
        tables.append(_commonest_confusions(confusion))
    scores = {
        "accuracy": f"{percent(test['accuracy'])}%",
        "balanced accuracy": f"{percent(test['balanced_accuracy'])}%",
        "ECE": f"{percent(test['ece'])}%",
        "ECE noise floor": f"{percent(test['ece_floor'])}%",
        "NLL": number(test["nll"]),
        "test examples": number(test["examples"], ",.0f"),
    }
    subject = f"{'probes' if study.probing else 'prompts'} on {study.setting}"
    sentence = _abstention(recommendation, abstention)
    return Advice(subject, candidate, recommendation["reason"], scores, sentence, matrix, tables)


def _abstention(recommendation: Record, classes: pd.DataFrame) -> str:
    target, threshold = f"{100 * recommendation['target_error']:g}%", recommendation["threshold"]
    if threshold is None:
        return f"No confidence threshold brings the validation error down to the {target} target."
    answered = classes["answered"].sum()
    advice = (
        f"For at most {target} errors on validation, abstain below "
        f"{percent(threshold, digits=1)}% confidence."
    )
    if not answered:
        return f"{advice} On the test set that leaves no example answered."
    error = (classes["error"].astype(float) * classes["answered"]).sum() / answered
    share = answered / classes["examples"].sum()
    return (
        f"{advice} On the test set it then answers {percent(share, digits=1)}% of examples, and "
        f"{percent(error, digits=1)}% of those answers are wrong."
    )


def _per_class(abstention: pd.DataFrame, recall: pd.DataFrame) -> ShownTable:
    recalls = dict(zip(recall["class"], recall["recall"], strict=True))
    return table(
        "abstention",
        "Error by class after abstention",
        "Worst first: one threshold serves all classes, so some fare worse. Recall is before "
        "abstention and averaged over seeds. Source: tables/abstention.csv and recall.csv.",
        abstention.sort_values("error", ascending=False, kind="stable").to_dict("records"),
        lambda row: {
            "Class": row["class"],
            "Examples": number(row["examples"], ",.0f"),
            "Recall %": percent(recalls.get(row["class"], float("nan")), digits=1),
            "Answered": number(row["answered"], ",.0f"),
            "Wrong answers %": percent(row["error"], digits=1),
        },
    )


def _commonest_confusions(confusion: pd.DataFrame) -> ShownTable:
    errors = confusion[(confusion["true"] != confusion["predicted"]) & (confusion["count"] > 0)]
    errors = errors.sort_values("count", ascending=False, kind="stable").head(MOST_CONFUSIONS)
    return table(
        "confusion",
        "Commonest confusions",
        "The whole confusion matrix is in tables/confusion.csv.",
        errors.to_dict("records"),
        lambda row: {"True": row["true"], "Predicted": row["predicted"], "Examples": row["count"]},
    )
