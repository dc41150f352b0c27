"""How the methods compare, in sentences and tables. Only the significance table names a winner."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from frozencal.papers.measurements import too_few_examples
from frozencal.papers.probing import UNTESTED
from frozencal.papers.shown import ShownTable, percent, signed
from frozencal.report.contents import StudyTables
from frozencal.report.tables import columns_of_tables
from frozencal.report.wording import BARS, listed, listed_are, number, table

# Without this, "no method is better than A" seems to contradict a recommendation of B.
CHOSEN_ON_VALIDATION = (
    "These are test scores. A model is chosen on validation, so it need not be a winner in them."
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


# How much of an objective's gain is left once features are conditioned and training converges.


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
        "Beyond noise": {row.a: "better", row.b: "worse"}.get(row.winner, "no"),
        "Gain over the baseline": _gain(row),
        "Over the baseline without its calibrator": signed(row.over_plain),
        "Over the converged head": signed(row.over_converged),
        "ECE %": percent(row.ece),
        "NLL": number(row.nll),
        "Accuracy %": percent(row.accuracy),
    }


# The page's tables of a study's scores and tests, and of the means over held-out domains.

_ECE_KINDS = {
    "ece_equal_mass": "Equal-mass ECE %",
    "ece_classwise": "Classwise ECE %",
    "ece_debiased": "Debiased ECE %",
}


def study_tables(study: StudyTables) -> list[ShownTable]:
    mark = " (miniature)" if study.entry.miniature else ""
    where = "the held-out domain" if study.entry.held_out else "the test set"
    summary = study["summary"]
    scores = _with_choice_nll(study.on_test("summary"))
    scores = scores.sort_values(["classes", "val_nll"], kind="stable")
    shifted = summary[(summary["eval_set"] != "test") & summary["candidate"].isin(study.headliners)]
    tests = study.against_baseline
    own_metrics = summary.columns.difference(columns_of_tables()["summary"])
    about_seeds = "A method's scores are means over its seeds, ± one standard deviation. "
    if len(study.as_models):
        about_seeds += "A model's are those of the one classifier that is built from a method. "
    about_seed_tests = "The t-test and Wilcoxon's compare seeds, which share one test set. "
    if study.given:
        about_seeds = about_seed_tests = ""
    if scores["standing"].isin(BARS).any():
        about_seeds += "A row that could not compete for the model says why, on the far right. "
    if study.model and study.as_models.empty:
        about_seeds += "These are of single images, where the recommended model's are of cases. "
    return [
        table(
            "summary",
            f"Scores on {where}{mark}",
            f"{about_seeds}Methods are in order of validation NLL. Source: tables/summary.csv.",
            [*study.as_models.itertuples(), *scores.itertuples()],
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
            tests.itertuples(),
            partial(_comparison_entries, study),
        ),
        table(
            "shift",
            f"Scores on shifted sets{mark}",
            "Means for the methods in the figures; tables/summary.csv has all of them.",
            _with_choice_nll(shifted).itertuples(),
            lambda row: _score_entries(study, row, scored_on=str(row.eval_set)),
        ),
    ]


def _with_choice_nll(rows: pd.DataFrame) -> pd.DataFrame:
    """The page gives a candidate one validation NLL: the one that the choice went by."""
    return rows.assign(val_nll=rows["choice_nll"].astype(float).fillna(rows["val_nll"]))


def _standing(study: StudyTables, row: Any) -> str:
    baseline = study.model and study.model.baseline
    is_tested_against = (study.against_baseline["b"] == row.candidate).any()
    is_baseline = (baseline and baseline.candidate == row.candidate) or (
        is_tested_against and study.entry.method(row.objective).role != "untrained"
    )
    chosen = "chosen" if study.model else "best here"
    words = [
        chosen * (row.standing == "chosen"),
        "baseline" * bool(is_baseline),
        "could not compete" * (row.standing in BARS),
    ]
    return ", ".join(filter(None, words))


def _subset(row: Any) -> str:
    return row.classes if row.classes in ("base", "new") else ""


def _score_entries(study: StudyTables, row: Any, scored_on: str = "") -> dict[str, str]:
    model = getattr(row, "name", "")
    return {
        "Method": model or study.title(row.candidate),
        "Choice": "" if model or scored_on else _standing(study, row),
        "Scored on": scored_on,
        "Classes": _subset(row),
        "Accuracy %": percent(row.accuracy, row.accuracy_sd),
        "ECE %": percent(row.ece, row.ece_sd),
        "Noise floor %": f"{percent(row.ece_floor)} to {percent(row.ece_floor_high)}",
        "Validation NLL": number(row.val_nll),
        "NLL": number(row.nll),
        "Balanced accuracy %": percent(row.balanced_accuracy),
        "Validation ECE %": percent(row.val_ece),
        **{heading: percent(getattr(row, name)) for name, heading in _ECE_KINDS.items()},
        "Brier": number(row.brier),
        "AUROC": number(row.auroc),
        "AURC": number(row.aurc),
        "Parameters": row.params.strip("{}").replace('"', "").replace(": ", "="),
        "Name in the CSV files": row.candidate,
        "Could not compete, as": "" if scored_on else BARS.get(row.standing, ""),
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
    winner = {row.a: "A", row.b: "B"}.get(
        row.winner, UNTESTED if row.too_few_examples else "neither"
    )
    return {
        "A": study.title(row.a),
        "Score": "ECE" if row.metric == "ece" else row.metric,
        "Winner": winner,
        "Classes": _subset(row),
        "Difference": signed(row.difference),
        "Interval": f"{signed(row.ci_low)} to {signed(row.ci_high)}",
        "B": study.title(row.b),
        "Effect size": number(row.effect_size, ".2f"),
        "p, bootstrap": p_values("p_bootstrap"),
        **({} if study.given else over_seeds),
        "Note": row.note,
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
