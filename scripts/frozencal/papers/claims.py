"""The papers' headline claims: each one's criterion, and its verdict."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from frozencal.papers import measurements as sources
from frozencal.papers.measurements import Measurements, PaperTable, where
from frozencal.papers.probing import UNTESTED, paired_tests
from frozencal.papers.reproduction import CONDITION, RUN, TOLERANCES, reference_check
from frozencal.papers.shown import NOT_RUN, percent, signed

# Applies the criteria of `claims`. Every function here is given faithful studies only.

REPRODUCED = "reproduced"
NOT_REPRODUCED = "not reproduced under our readings"
INCONCLUSIVE = "inconclusive"

_MATERIAL_GAP = 0.01  # one point of ECE: over twice the largest gain published for DINOv2
_SHARE_OF_PUBLISHED = 0.5  # a gain that is surely smaller than this is not the published gain


class Judgement(NamedTuple):
    verdict: str
    evidence: str


_NOTHING_RAN = Judgement(
    NOT_RUN, "No setting of it ran with the paper's data, backbone and recipe."
)


def clip_regime(measured: Measurements) -> Judgement:
    def judge(test: Any) -> Judgement:
        lead = test.best_v - test.best_lp  # by the paper's text, Best LP is BCalErr here
        falls_short = test.ci_high < _SHARE_OF_PUBLISHED * lead
        verdict = _verdict(holds=test.robust_verdict == "loss", fails=falls_short)
        return Judgement(verdict, f"Best V minus BCalErr {_interval(test)}")

    settings = where(_published_eces(), backbone="clip_b16").query("best_v > best_lp")
    return _in_each(settings, _tests(measured, "best_v_vs_bcalerr", settings), judge)


def dinov2_regime(measured: Measurements) -> Judgement:
    def judge(test: Any) -> Judgement:
        gains = test.robust_verdict == "win" and -test.difference >= _MATERIAL_GAP
        verdict = _verdict(holds=-test.ci_low < _MATERIAL_GAP, fails=gains)
        return Judgement(verdict, f"Best LP minus TS {_interval(test)}{_mdfl([test.method_a])}")

    settings = where(_published_eces(), backbone="dinov2_b14")
    return _in_each(settings, _tests(measured, "best_lp_vs_ts", settings), judge)


def cnn_regime(measured: Measurements) -> Judgement:
    def judge(test: Any) -> Judgement:
        behind = test.mean_a - test.ece
        verdict = _verdict(
            holds=behind < 1e-9 and test.difference < 0,
            fails=test.robust_verdict == "loss" or behind >= _MATERIAL_GAP,
        )
        gaps = f"Best V minus TS {_interval(test)}, minus Best LP {signed(behind)}"
        return Judgement(verdict, gaps + _mdfl([test.method]))

    settings = where(_published_eces(), backbone="wrn28_10")
    best_lp = where(measured.best, role="best_lp", chosen_on="test")[["study", "method", "ece"]]
    tests = _tests(measured, "best_v_vs_ts", settings).merge(best_lp, on="study")
    return _in_each(settings, tests, judge)


def three_regimes(measured: Measurements) -> Judgement:
    regimes = {"CLIP": clip_regime, "DINOv2": dinov2_regime, "Same-domain CNNs": cnn_regime}
    verdicts = {name: judge(measured).verdict for name, judge in regimes.items()}
    evidence = " ".join(f"{name}: {verdict}." for name, verdict in verdicts.items())
    return Judgement(_overall(verdicts.values()), evidence)


def six_of_eight(measured: Measurements) -> Judgement:
    settings = where(_published_eces(), table=1)
    claimed = (settings.best_lp < settings.ts).sum()
    tests = _tests(measured, "best_lp_vs_ts", settings)
    if tests.empty:
        return _NOTHING_RAN
    lower = tests[tests.difference < 0]
    verdict = _verdict(
        holds=len(tests) == len(settings), fails=len(tests) - len(lower) > len(settings) - claimed
    )
    usable = _tests(measured, "best_lp_vs_ts", settings, chosen_on="validation")
    evidence = (
        f"{_ran(len(tests), len(settings))} Lower in {len(lower)}{_mdfl(lower.method_a)}, and the "
        f"robust winner in {(tests.robust_verdict == 'win').sum()}. Chosen on validation, lower "
        f"in {(usable.difference < 0).sum()}."
    )
    return Judgement(verdict, evidence)


def outcome_counts(measured: Measurements, *, comparison: str) -> Judgement:
    settings = where(sources.probing_outcomes(), comparison=comparison)
    tests = _tests(measured, comparison, settings[["dataset", "backbone", "outcome"]])
    if tests.empty:
        return _NOTHING_RAN
    testable = tests[tests.seed_verdict != UNTESTED]
    differing = testable[testable.seed_verdict != testable.outcome]
    swapped = (differing.seed_verdict != "tie") & (differing.outcome != "tie")
    verdict = _verdict(
        holds=len(testable) == len(settings) and differing.empty,
        fails=swapped.any() or len(differing) > len(settings) / 3,
    )
    counts = [(testable.seed_verdict == outcome).sum() for outcome in ("win", "loss", "tie")]
    evidence = [
        _ran(len(tests), len(settings)),
        "Wins {}, losses {}, ties {}.".format(*counts),
        *(f"{t.setting}: {t.seed_verdict}, published {t.outcome}." for t in differing.itertuples()),
        *(
            f"{setting}: no seed test is possible."
            for setting in tests.drop(testable.index).setting
        ),
    ]
    return Judgement(verdict, " ".join(evidence))


def calshift_gain(
    measured: Measurements, *, table: int, metric: str, datasets: tuple[str, ...]
) -> Judgement:
    """Judge the mean gain over CoOp across a table's columns, or those of some `datasets`."""
    scores = where(sources.calshift_scores(), table=table, metric=metric).query("shots > 0")
    scores = scores[scores.dataset.isin(datasets or scores.dataset)]
    coop = where(scores, method="coop")[[*CONDITION, "published"]]
    columns = scores[~scores.method.isin(["zero_shot", "coop"])]
    columns = columns.merge(coop, on=CONDITION, suffixes=("", "_coop"))
    ours = _against_coop(measured, metric)
    keys = [*CONDITION, *RUN, "domains"]
    ran = columns.merge(ours.astype(columns.dtypes[keys].to_dict()), on=keys)
    if ran.empty:
        return _NOTHING_RAN

    # The mean of the intervals' ends bounds the mean's interval however the columns correlate.
    mean = ran.mean(numeric_only=True)
    better = 1 if metric == "accuracy" else -1
    published = mean.published - mean.published_coop
    least, most = sorted([better * mean.ci_low, better * mean.ci_high])
    enough = _SHARE_OF_PUBLISHED * better * published
    is_real = least > 0 and (metric == "accuracy" or mean.mean_b > mean.ece_floor_high)
    verdict = _verdict(holds=is_real and better * mean.difference >= enough, fails=most < enough)
    evidence = (
        f"{_ran(len(ran), len(columns), 'columns')} Difference from CoOp {_interval(mean)} points "
        f"({signed(mean.difference / mean.mean_b, digits=1)}%), published {signed(published)} "
        f"({signed(published / mean.published_coop, digits=1)}%)."
    )
    if metric == "ece":
        evidence += (
            f" CoOp's ECE is {percent(mean.mean_b)}, and its noise floor reaches "
            f"{percent(mean.ece_floor_high)}."
        )
    return Judgement(verdict if len(ran) == len(columns) else INCONCLUSIVE, evidence)


def _against_coop(measured: Measurements, metric: str) -> pd.DataFrame:
    """Each prompt method's paired comparison with CoOp, averaged over held-out domains."""
    scored = ["study", "eval_set", "classes"]
    runs = measured.prompts.groupby([*scored, "candidate", *RUN], as_index=False)
    runs = runs.agg(ece_floor_high=("ece_floor_high", "mean"))
    tests = where(measured.significance, comparison="vs_baseline", method_b="coop", metric=metric)
    tests = tests.merge(runs.rename(columns={"candidate": "a"})[[*scored, "a", *RUN]])
    tests = tests.merge(runs.rename(columns={"candidate": "b"})[[*scored, "b", "ece_floor_high"]])
    averaged = ["difference", "ci_low", "ci_high", "mean_b", "ece_floor_high"]
    return tests.groupby([*CONDITION, *RUN], as_index=False).agg(
        **{name: (name, "mean") for name in averaged}, domains=("study", "nunique")
    )


def _published_eces() -> pd.DataFrame:
    """A row per setting of the probing paper's Tables 1 and 3, with a column per role."""
    keys = ["table", "dataset", "backbone"]
    return (
        sources.probing_scores().pivot(index=keys, columns="role", values="published").reset_index()
    )


def _tests(
    measured: Measurements, comparison: str, settings: pd.DataFrame, chosen_on: str = "test"
) -> pd.DataFrame:
    tests = where(paired_tests(measured), comparison=comparison, chosen_on=chosen_on)
    return settings.merge(tests, on=["dataset", "backbone"])


def _in_each(
    settings: pd.DataFrame, tests: pd.DataFrame, judge: Callable[[Any], Judgement]
) -> Judgement:
    """Judge a claim that must hold in every one of `settings`."""
    if tests.empty:
        return _NOTHING_RAN
    judged = {test.setting: judge(test) for test in tests.itertuples()}
    verdicts = [verdict for verdict, _ in judged.values()] + [NOT_RUN] * (
        len(settings) - len(tests)
    )
    evidence = [f"{setting}: {text}." for setting, (_, text) in judged.items()]
    return Judgement(_overall(verdicts), " ".join([_ran(len(tests), len(settings)), *evidence]))


def _verdict(*, holds: bool, fails: bool) -> str:
    return NOT_REPRODUCED if fails else REPRODUCED if holds else INCONCLUSIVE


def _overall(verdicts: Iterable[str]) -> str:
    found = set(verdicts)
    if found == {NOT_RUN}:
        return NOT_RUN
    return _verdict(holds=found == {REPRODUCED}, fails=NOT_REPRODUCED in found)


def _ran(count: int, of: int, what: str = "settings") -> str:
    return f"Ran {count} of {of} {what}."


def _interval(test: Any) -> str:
    return f"{signed(test.difference)} [{signed(test.ci_low)}, {signed(test.ci_high)}]"


def _mdfl(best_methods: Iterable[str]) -> str:
    return " (rests on our definition of MDFL)" if "mdfl" in list(best_methods) else ""


# The papers' headline claims, each with its criterion.
#
# The criteria were fixed before any full run of either paper. They live here and nowhere else: the
# reviewers' page repeats their text, and a test holds it to this file.


@dataclass(frozen=True)
class Claim:
    paper: str
    name: str
    statement: str
    criterion: str
    judge: Callable[[Measurements], Judgement]


def _gain(name: str, statement: str, table: int, metric: str, *datasets: str) -> Claim:
    beyond_noise = ", with CoOp's ECE above its noise floor" if metric == "ece" else ""
    criterion = (
        "Not reproduced if the interval of our mean gain ends below half the published one. "
        f"Reproduced if the gain is at least that half and its interval lies above 0{beyond_noise}."
    )
    judge = partial(calshift_gain, table=table, metric=metric, datasets=datasets)
    return Claim("calshift", name, statement, criterion, judge)


_COUNTS_CRITERION = (
    "Reproduced if the seed t-test gives the published outcome in every setting. Not reproduced "
    "if a win and a loss change places, or more than a third of the settings differ."
)

CLAIMS = [
    Claim(
        "probing",
        "clip_regime",
        "On CLIP, BCalErr calibrates better than the V-family.",
        "Reproduced if BCalErr is the robust winner over Best V on CIFAR-100, STL-10 and "
        "TinyImageNet. Not reproduced if on one of them the interval of its lead ends below half "
        "the published lead.",
        clip_regime,
    ),
    Claim(
        "probing",
        "dinov2_regime",
        "On DINOv2, little is gained beyond TS.",
        "Reproduced if on all four datasets the interval of Best LP's gain over TS ends below 1 "
        "point. Not reproduced if on one it is the robust winner by 1 point or more.",
        dinov2_regime,
    ),
    Claim(
        "probing",
        "cnn_regime",
        "On same-domain WRN-28-10, the V-family is best.",
        "Reproduced if on CIFAR-10 and CIFAR-100 Best V is Best LP and has a lower mean ECE than "
        "TS. Not reproduced if on one TS is the robust winner over it, or Best LP leads it by 1 "
        "point or more.",
        cnn_regime,
    ),
    Claim(
        "probing",
        "three_regimes",
        "CLIP, DINOv2 and same-domain CNNs are three regimes.",
        "Reproduced if all three claims above are. Not reproduced if one of them is not.",
        three_regimes,
    ),
    Claim(
        "probing",
        "six_of_eight",
        "Best LP has a lower mean ECE than TS in 6 of the 8 foundation settings.",
        "Reproduced if it is lower in at least 6 of the 8. Not reproduced if it fails to be in 3 "
        "or more.",
        six_of_eight,
    ),
    Claim(
        "probing",
        "v_against_bcalerr",
        "Best V against BCalErr: 3 wins, 3 losses and 9 ties, in the settings of Appendix C.",
        _COUNTS_CRITERION,
        partial(outcome_counts, comparison="best_v_vs_bcalerr"),
    ),
    Claim(
        "probing",
        "v_against_ts",
        "Best V against TS: 4 losses, on CLIP, and 4 ties, on DINOv2.",
        _COUNTS_CRITERION,
        partial(outcome_counts, comparison="best_v_vs_ts"),
    ),
    _gain(
        "headline_accuracy",
        "Fisher raises accuracy by 3.5 points on Office-Home and VLCS.",
        3,
        "accuracy",
        "office_home",
        "vlcs",
    ),
    _gain(
        "headline_ece",
        "CMP lowers ECE by 5.82% of its value on Office-Home.",
        3,
        "ece",
        "office_home",
    ),
    _gain(
        "few_shot_accuracy", "Fisher raises ImageNet accuracy over 1 to 16 shots.", 1, "accuracy"
    ),
    _gain("few_shot_ece", "CMP lowers ImageNet ECE over 1 to 16 shots.", 1, "ece"),
    _gain("datasets_accuracy", "Fisher raises mean accuracy over 11 datasets.", 2, "accuracy"),
    _gain("datasets_ece", "CMP lowers mean ECE over 11 datasets.", 2, "ece"),
    _gain("shift_accuracy", "Fisher raises mean accuracy over 8 shifted sets.", 3, "accuracy"),
    _gain("shift_ece", "CMP lowers mean ECE over 8 shifted sets.", 3, "ece"),
]


def claims_table(measured: Measurements, papers: Sequence[str]) -> PaperTable:
    faithful = measured.faithful()
    rows = pd.DataFrame(
        {
            "paper": claim.paper,
            "name": claim.name,
            "claim": claim.statement,
            **claim.judge(faithful)._asdict(),
            "criterion": claim.criterion,
        }
        for claim in CLAIMS
        if claim.paper in papers
    )
    text = rows.drop(columns="name").rename(columns=str.capitalize)
    caption = (
        "Only studies that follow the paper's recipe on its data and backbones count. A claim is "
        "reproduced only if all of its settings ran, and inconclusive if neither criterion is met."
    )
    return PaperTable.of("claims", "Which claims hold", caption, rows, text)


def tally(claims: PaperTable) -> str:
    counts = Counter(claims.values.verdict)
    verdicts = (REPRODUCED, NOT_REPRODUCED, INCONCLUSIVE, NOT_RUN)
    parts = [f"{counts[verdict]} {verdict}" for verdict in verdicts if counts[verdict]]
    return f"Of {counts.total()} published claims: {', '.join(parts)}."


def zero_shot_check(measured: Measurements) -> list[str]:
    """Our zero-shot accuracy beside the published one, disagreements first."""
    checks = where(reference_check(measured), method="zero_shot")
    ran = checks[checks.outcome != NOT_RUN].sort_values("outcome", ascending=False, kind="stable")
    if ran.empty:
        reason = next(filter(None, checks.note), "no setting has a published figure")
        return [f"Zero-shot check: {NOT_RUN} ({reason})"]
    tolerance = f"tolerance {percent(TOLERANCES['zero_shot'], digits=1)}"
    return [
        f"Zero-shot {row.dataset if row.eval_set == 'test' else row.eval_set}, {row.classes} "
        f"classes: ours {percent(row.ours)}, published {percent(row.published)}, {row.outcome} "
        f"({tolerance})"
        for row in ran.itertuples()
    ]
