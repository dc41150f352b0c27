"""How much of an objective's gain is left once features are conditioned and training converges."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from frozencal.records.shown import ShownTable, percent, signed
from frozencal.report.studies import StudyTables
from frozencal.report.table_builder import table
from frozencal.report.wording import number


@dataclass(frozen=True)
class Control:
    """The answer for one setting."""

    setting: str
    answer: str
    table: ShownTable


def controls(studies: Sequence[StudyTables]) -> Iterator[Control]:
    """One for each setting whose objectives ran under several conditionings."""
    settings: dict[str, list[pd.DataFrame]] = {}
    for study in (study for study in studies if study.entry.conditioning):
        if len(gains := _gains(study)):
            setting = f"{study.entry.dataset} / {study.entry.backbone}"
            settings.setdefault(setting, []).append(gains)
    for setting, gains in settings.items():
        if len(gains) > 1:
            yield Control(setting, _answer(gains), _table(setting, pd.concat(gains)))


def _gains(study: StudyTables) -> pd.DataFrame:
    """A row for each objective as trained, with how much lower its ECE is than each reference's."""
    scores = study.on_test("summary")
    tests = study.against_baseline.query("metric == 'ece'")
    if tests.empty:
        return tests
    rows = scores.merge(
        tests[["a", "b", "difference", "ci_low", "ci_high", "winner"]],
        left_on="candidate",
        right_on="a",
    )
    rows = rows[(rows["calibrator"] == "") & ~study.has_role(rows["objective"], "converged")]
    is_plain = study.has_role(rows["objective"], "baseline")
    converged = scores[
        study.has_role(scores["objective"], "converged")
        & study.has_role(scores["calibrator"], "baseline")
    ].nsmallest(1, "val_nll")
    return rows[~is_plain].assign(
        title=lambda rows: study.method_titles(rows["objective"]),
        features=study.features,
        baseline=study.method_title(tests["b"].iloc[0]),
        converged="".join(map(study.method_title, converged["candidate"])),
        over_plain=lambda others: rows[is_plain]["ece"].mean() - others["ece"],
        over_converged=lambda others: converged["ece"].mean() - others["ece"],
    )


def _answer(by_conditioning: list[pd.DataFrame]) -> str:
    """Follow the objective that validation prefers under the first conditioning."""
    leader = by_conditioning[0].nsmallest(1, "val_ece").iloc[0]
    rows = pd.concat(by_conditioning)
    own = rows[rows["objective"] == leader["objective"]]
    gains = ", ".join(f"{_gain(row)} on {row.features}" for row in own.itertuples())
    clear = ", ".join(
        f"{(each['winner'] == each['a']).sum()} of {len(each)} on {each['features'].iloc[0]}"
        for each in by_conditioning
    )
    text = (
        f"{leader['title']} is the best calibrated objective on validation with "
        f"{leader['features']}. Its gain over {leader['baseline']}, in points of ECE, is {gains}. "
        f"Objectives with a gain beyond noise: {clear}."
    )
    if leader["converged"]:
        gaps = ", ".join(
            f"{signed(row.over_converged)} on {row.features}" for row in own.itertuples()
        )
        text += f" Its gain over a converged head, {leader['converged']}, is {gaps}."
    return text


def _gain(row: Any) -> str:
    return f"{signed(-row.difference)} ({signed(-row.ci_high)} to {signed(-row.ci_low)})"


def _table(setting: str, rows: pd.DataFrame) -> ShownTable:
    order = list(rows["objective"].unique())
    return table(
        "controls",
        f"Each objective's gain on {setting}",
        "A gain is how many points lower the test ECE is, so above 0 is better. The baseline is "
        f"{rows['baseline'].iloc[0]} on the same features, with a paired bootstrap interval; the "
        "other two gains have no interval.",
        rows.sort_values(
            "objective", key=lambda each: each.map(order.index), kind="stable"
        ).itertuples(),
        _entries,
    )


def _entries(row: Any) -> dict[str, str]:
    return {
        "Objective": f"{row.title}, {row.features}",
        "Gain over the baseline": _gain(row),
        "Beyond noise": {row.a: "better", row.b: "worse"}.get(row.winner, "no"),
        "Over the baseline without its calibrator": signed(row.over_plain),
        "Over the converged head": signed(row.over_converged),
        "ECE %": percent(row.ece),
        "NLL": number(row.nll),
        "Accuracy %": percent(row.accuracy),
    }
