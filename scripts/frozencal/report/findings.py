"""How the methods compare, in sentences. Only the significance table names a winner."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from frozencal.papers.measurements import too_few_examples
from frozencal.records.shown import percent
from frozencal.report.studies import StudyTables
from frozencal.report.wording import listed, listed_are

# Without this, "no method is better than A" seems to contradict a recommendation of B.
CHOSEN_ON_VALIDATION = (
    "These comparisons are on the test set. A model is recommended from validation data alone, so "
    "it need not be a winner in them."
)
COMPARED_SCORES = {"ece": "ECE", "accuracy": "accuracy"}
_BETTER = {"ece": "better calibrated", "accuracy": "more accurate"}


class Headline(NamedTuple):
    subject: str
    text: str


def headlines(studies: Sequence[StudyTables], alpha: float) -> list[Headline]:
    """A few sentences for each track and baseline. Miniatures are never counted with the others."""
    groups: dict[tuple[str, str], list[pd.DataFrame]] = {}
    for study in studies:
        subject = "Your predictions" if study.given else "Probes" if study.probing else "Prompts"
        subject += " (miniature)" if study.entry.miniature else ""
        rows = _main_comparisons(study)
        baseline = study.method_title(rows["b"].iloc[0]) if len(rows) else ""
        groups.setdefault((subject, baseline), []).append(rows)
    compared = {subject for subject, baseline in groups if baseline}
    return [
        Headline(subject, _headline(baseline, group, alpha))
        for (subject, baseline), group in groups.items()
        if baseline or subject not in compared
    ]


def _comparisons(study: StudyTables) -> pd.DataFrame:
    """Comparisons with the baseline, for prompts at the largest number of shots."""
    rows = study.against_baseline
    return rows if study.probing else rows[rows["shots"] == rows["shots"].max()]


def _main_comparisons(study: StudyTables) -> pd.DataFrame:
    """Those with the trained baseline, if there is one. Each gains `rival` and `is_unequal`."""
    rows = _comparisons(study)
    with_trained = rows[~study.has_role(rows["method_b"], "untrained")]
    rows = with_trained if len(with_trained) else rows
    calibrated = study["summary"].query("calibrator != ''")["candidate"]
    return rows.assign(
        rival=[study.method_title(name) for name in rows["a"]],
        # A calibrated prompt may beat a plain one through its calibrator, not through its training.
        is_unequal=rows["a"].isin(calibrated) & (not study.probing),
    )


def _headline(baseline: str, studies: list[pd.DataFrame], alpha: float) -> str:
    if not baseline:
        return "no method could be compared with a baseline, so none is called better."
    count = len(studies)
    where = {1: "", 2: " in either study"}.get(count, f" in any of the {count} studies")
    equal = _wins([rows[~rows["is_unequal"]] for rows in studies], baseline, alpha)
    unequal = _wins([rows[rows["is_unequal"]] for rows in studies], baseline, alpha)
    text = equal or (
        f"no method is clearly better calibrated or more accurate than {baseline}{where}."
    )
    if unequal:
        text = f"without a calibrator, {text} With a calibrator on top, {unequal}"
    untested = sum(too_few_examples(rows).any() for rows in studies)
    if untested:
        where = f" in {untested} of the studies" if len(studies) > 1 else ""
        text += f" Some differences could not be tested{where}: too few independent test images."
    return text


def _wins(studies: list[pd.DataFrame], baseline: str, alpha: float) -> str:
    """What beats the baseline, or "" if nothing does."""
    wins = {metric: [_won(rows, metric) for rows in studies] for metric in COMPARED_SCORES}
    if all(rows.empty for each in wins.values() for rows in each):
        return ""
    # What was won comes first.
    first, second = sorted(
        COMPARED_SCORES, key=lambda metric: all(rows.empty for rows in wins[metric])
    )
    clauses = (
        _clause(wins[first], f"clearly {_BETTER[first]} than {baseline}", alpha),
        _clause(wins[second], f"clearly {_BETTER[second]}", alpha),
    )
    costly = sum(
        set(won["a"]) <= set(_lost(rows, "accuracy")["a"])
        for rows, won in zip(studies, wins["ece"], strict=True)
        if len(won)
    )
    where = f" in {costly} of those studies" if len(studies) > 1 else ""
    cost = f" The better calibration costs accuracy{where}." if costly else ""
    return f"{'; '.join(clauses)}.{cost}"


def _clause(wins: list[pd.DataFrame], better: str, alpha: float) -> str:
    """`wins` holds, for each study, the comparisons that the baseline lost."""
    won = sum(not rows.empty for rows in wins)
    firm = sum((rows["p_bootstrap_holm"] < alpha).any() for rows in wins)
    if not won:
        return f"no method is {better}"
    if len(wins) > 1:
        caveat = f" (in {firm or 'none'} after correcting for multiple tests)" if firm < won else ""
        return f"some method is {better} in {won} of {len(wins)} studies{caveat}"
    caveat = "" if firm else ", but not after correcting for multiple tests"
    return f"{listed_are(wins[0]['rival'].unique())} {better}{caveat}"


def _won(rows: pd.DataFrame, metric: str) -> pd.DataFrame:
    """The comparisons that the baseline lost, the widest gap first."""
    rows = rows[(rows["metric"] == metric) & (rows["winner"] == rows["a"])]
    return rows.sort_values("difference", key=abs, ascending=False, kind="stable")


def _lost(rows: pd.DataFrame, metric: str) -> pd.DataFrame:
    rows = rows[(rows["metric"] == metric) & (rows["winner"] == rows["b"])]
    return rows.sort_values("difference", key=abs, ascending=False, kind="stable")


def verdict(study: StudyTables, alpha: float) -> list[str]:
    """What one study shows: a paragraph for each baseline and set of classes."""
    comparisons = _comparisons(study)
    if study.finalists.empty:
        return ["No run gave a usable model; see the warnings."]
    if comparisons.empty:
        return ["There is no baseline to compare with, so no method is called better."]
    paragraphs = []
    for (classes, baseline), rows in comparisons.groupby(["classes", "b"], sort=False):
        where = "Compared" if classes == "all" else f"On {classes} classes, compared"
        if study.entry.held_out:
            where = "On the held-out domain, compared"
        outcomes = [_outcome(study, rows, metric, alpha) for metric in COMPARED_SCORES]
        floor = _at_noise_floor(study, str(classes), str(baseline))
        title = study.title(str(baseline))
        said = f". {' '.join(filter(None, outcomes))}"
        if (rows["winner"] == "").all() and not too_few_examples(rows).any():
            said = ", no difference in ECE or accuracy is beyond noise."
        paragraphs.append(f"{where} with {title}{said}{floor}")
    return paragraphs


def _outcome(study: StudyTables, rows: pd.DataFrame, metric: str, alpha: float) -> str:
    rows = rows[rows["metric"] == metric]
    if rows.empty:
        return ""
    wins, losses = _won(rows, metric), _lost(rows, metric)
    clauses = []
    for side, adjective in ((wins, "better"), (losses, "worse")):
        if len(side):
            gap = percent(side["difference"].abs().max())
            by = f"by {gap} points" if len(side) == 1 else f"by up to {gap} points"
            clauses.append(f"{listed_are(map(study.title, side['a']))} {adjective}, {by}")
    untested = int(too_few_examples(rows).sum())
    if undecided := len(rows) - len(wins) - len(losses) - untested:
        clauses.append(f"{undecided} of {len(rows)} within noise")
    if untested:
        clauses.append(f"{untested} could not be tested, on so few independent images")
    if doubtful := list(map(study.title, wins[wins["p_bootstrap_holm"] >= alpha]["a"])):
        clauses.append(f"correcting for multiple tests removes the lead of {listed(doubtful)}")
    return f"In {COMPARED_SCORES[metric]}: {'; '.join(clauses)}."


def _at_noise_floor(study: StudyTables, classes: str, candidate: str) -> str:
    rows = study.on_test("summary")
    rows = rows[(rows["classes"] == classes) & (rows["candidate"] == candidate)]
    if not (rows["ece"] <= rows["ece_floor_high"]).any():
        return ""
    return (
        f" The baseline is already at its noise floor, so {rows['examples'].iloc[0]:,.0f} test "
        "images cannot show better calibration."
    )
