import pandas as pd
import pytest

from frozencal.report.findings import headlines, verdict
from frozencal.report.studies import Study

TS = "ce_ts 1L"


def comparison(method, ece, winner="", **changes):
    return {
        "eval_set": "test",
        "classes": "all",
        "shots": 16,
        "comparison": "vs_baseline",
        "metric": "ece",
        "a": f"{method} 1L",
        "method_a": method,
        "mean_a": ece,
        "b": TS,
        "method_b": "ce_ts",
        "mean_b": 0.05,
        "winner": winner,
        "p_bootstrap_holm": 0.001,
        **changes,
    }


def study(*comparisons, track="probing", miniature=False, floor_high=0.02):
    baseline = {
        "eval_set": "test",
        "classes": "all",
        "candidate": TS,
        "calibrator": "ts",
        "val_ece": 0.04,
        "accuracy": 0.9,
        "ece": 0.05,
        "ece_floor": 0.01,
        "ece_floor_high": floor_high,
        "examples": 1200,
    }
    tables = {
        "significance": pd.DataFrame(list(comparisons), columns=list(comparison("", 0))),
        "summary": pd.DataFrame([baseline]),
    }
    return Study({"track": track, "miniature": miniature, "held_out": ""}, tables, None)


def said(one):
    return " ".join([*headlines([one], 0.05), *verdict(one, alpha=0.05)])


def test_a_lower_ece_without_a_winner_is_not_called_better():
    text = said(study(comparison("v1", 0.001)))
    assert "no method is clearly better calibrated" in text
    assert "No difference from it is beyond noise" in text
    assert "v1" not in text


def test_winners_losers_and_the_undecided_are_told_apart():
    rows = comparison("v1", 0.01, "v1 1L"), comparison("focal", 0.2, TS), comparison("v2", 0.04)
    text = said(study(*rows))
    assert "Probes: v1 is clearly better calibrated than temperature scaling" in text
    assert "In ECE, v1 1L (1.00%) is better; focal 1L (20.00%) is worse" in text
    assert "1 other is within noise" in text
    assert "Holm" not in text


@pytest.mark.parametrize(
    "elsewhere",
    [{"eval_set": "blur-3"}, {"comparison": "best_v_vs_ts"}, {"metric": "accuracy"}],
    ids=["shifted", "chosen on test", "accuracy"],
)
def test_a_win_elsewhere_is_not_a_win_in_calibration(elsewhere):
    text = said(study(comparison("v1", 0.04), comparison("v1", 0.01, "v1 1L", **elsewhere)))
    assert "no method is clearly better calibrated" in text
    assert "In ECE, v1" not in text


def test_a_lead_that_holm_removes_is_flagged():
    text = said(study(comparison("v1", 0.01, "v1 1L", p_bootstrap_holm=0.2)))
    assert "Holm's correction removes the lead of v1 1L" in text
    assert "than temperature scaling, but not after correcting for multiple tests" in text


@pytest.mark.parametrize(("floor_high", "flagged"), [(0.06, True), (0.04, False)])
def test_a_baseline_at_its_noise_floor_is_flagged(floor_high, flagged):
    text = said(study(comparison("v1", 0.04), floor_high=floor_high))
    assert ("already at the noise floor: on 1,200 examples" in text) == flagged


def test_many_winners_are_cut_short_best_first():
    rows = [comparison(f"m{n}", 0.01 - n / 1000, f"m{n} 1L") for n in range(6)]
    assert "m5 1L (0.50%), m4 1L (0.60%), m3 1L (0.70%) and 3 more are" in said(study(*rows))


def test_studies_are_counted_and_miniatures_apart():
    won, tied = comparison("v1", 0.01, "v1 1L"), comparison("v1", 0.04)
    real, small = headlines([study(won), study(tied), study(), study(won, miniature=True)], 0.05)
    assert "in 1 of 2 studies" in real
    assert "miniature" not in real
    assert small.startswith("Probes (miniature): v1 is")


def test_prompts_are_judged_against_coop_at_the_most_shots():
    coop = {"b": "coop", "method_b": "coop"}
    rows = (
        comparison("calshift", 0.01, "calshift 1L", shots=1, **coop),
        comparison("calshift", 0.04, **coop),
        comparison("ce_ts", 0.01, TS, **coop),  # a post-hoc calibrator is not a prompt method
        comparison("coop", 0.01, "coop 1L", b="zero_shot", method_b="zero_shot"),
    )
    (headline,) = headlines([study(*rows, track="prompting")], 0.05)
    assert "no method is clearly better calibrated or more accurate than CoOp" in headline


def test_a_single_method_gets_its_scores_and_no_winner():
    text = said(study())
    assert "none is called better" in text
    assert "accuracy of 90.00% and an ECE of 5.00% (noise floor 1.00%)" in text


def test_nothing_run():
    assert headlines([], 0.05) == ["Nothing was run, so there is no finding."]
