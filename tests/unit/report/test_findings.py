import pandas as pd
import pytest

from frozencal.analysis.studies import StudyEntry
from frozencal.registry import built_in_methods
from frozencal.report.comparisons import headlines, verdict
from frozencal.report.contents import StudyTables

TS = "Cross-entropy + temperature scaling"


def comparison(method, ece, winner="", baseline="ce_ts", **changes):
    """Against a baseline whose ECE is 5%."""
    return {
        **{"eval_set": "test", "classes": "all", "shots": 16, "comparison": "vs_baseline"},
        **{"a": method, "method_a": method, "b": baseline, "method_b": baseline},
        **{"metric": "ece", "difference": ece - 0.05, "winner": winner, "too_few_examples": False},
        **{"p_bootstrap_holm": 0.001, **changes},
    }


def study(*comparisons, track="probing", miniature=False, floor_high=0.02):
    tests = pd.DataFrame(list(comparisons), columns=list(comparison("", 0)))
    summary = pd.DataFrame({"candidate": list(dict.fromkeys(["ce_ts", *tests.a, *tests.b]))})
    parts = summary.candidate.str.extract(r"(?P<objective>.*?)(?:_(?P<calibrator>ts|dirichlet))?$")
    summary = summary.join(parts.fillna("")).assign(
        eval_set="test", classes="all", variant="", params="{}", shots=16, selected=True
    )
    summary = summary.assign(ece=0.05, ece_floor_high=floor_high, examples=1200)
    entry = StudyEntry(
        track=track, dataset="d", backbone="b", miniature=miniature, methods=built_in_methods(track)
    )
    return StudyTables(entry, {"significance": tests, "summary": summary})


def said(one):
    return " ".join([headlines([one], 0.05)[0].text, *verdict(one, alpha=0.05)])


def test_a_lower_ece_without_a_winner_is_not_called_better():
    text = said(study(comparison("v1", 0.001)))
    assert "no method is clearly better calibrated" in text
    assert "no difference in ECE or accuracy is beyond noise" in text
    assert "V1" not in text


def test_winners_losers_and_the_undecided_are_told_apart():
    rows = comparison("v1", 0.01, "v1"), comparison("focal", 0.2, "ce_ts"), comparison("v2", 0.04)
    text = said(study(*rows))
    assert f"V1 is clearly better calibrated than {TS}" in text
    assert "V1 is better, by 4.00 points; Focal loss is worse, by 15.00 points" in text
    assert "1 of 3 within noise" in text
    assert "multiple tests" not in text


@pytest.mark.parametrize(
    "elsewhere",
    [{"eval_set": "blur-3"}, {"comparison": "best_v_vs_ts"}, {"metric": "accuracy"}],
    ids=["shifted", "chosen on test", "accuracy"],
)
def test_a_win_elsewhere_is_not_a_win_in_calibration(elsewhere):
    text = said(study(comparison("v1", 0.04), comparison("v1", 0.01, "v1", **elsewhere)))
    assert "no method is clearly better calibrated" in text
    assert "In ECE: V1" not in text


def test_a_lead_that_holm_removes_is_flagged():
    text = said(study(comparison("v1", 0.01, "v1", p_bootstrap_holm=0.2)))
    assert "correcting for multiple tests removes the lead of V1" in text
    assert f"than {TS}, but not after correcting for multiple tests" in text


def test_better_calibration_that_costs_accuracy_says_so():
    rows = comparison("v1", 0.01, "v1"), comparison("v1", 0.01, "ce_ts", metric="accuracy")
    assert "The better calibration costs accuracy." in said(study(*rows))


def test_a_comparison_that_could_not_be_tested_is_not_within_noise():
    text = said(study(comparison("v1", 0.01, too_few_examples=True)))
    assert "Some differences could not be tested" in text
    assert "1 could not be tested" in text
    assert "noise" not in text


@pytest.mark.parametrize(("floor_high", "flagged"), [(0.06, True), (0.04, False)])
def test_a_baseline_at_its_noise_floor_is_flagged(floor_high, flagged):
    text = said(study(comparison("v1", 0.04), floor_high=floor_high))
    assert ("already at its noise floor, so 1,200 test images" in text) == flagged


def test_many_winners_are_cut_short_best_first():
    rows = [comparison(f"m{n}", 0.01 - n / 1000, f"m{n}") for n in range(6)]
    assert "m5, m4, m3 and 3 more are better, by up to 4.50 points" in said(study(*rows))


def test_studies_are_counted_and_miniatures_apart():
    won, tied = comparison("v1", 0.01, "v1"), comparison("v1", 0.04)
    real, small = headlines([study(won), study(tied), study(), study(won, miniature=True)], 0.05)
    assert real.subject == "Probes"
    assert "in 1 of 2 studies" in real.text
    assert small.subject == "Probes (miniature)"
    assert small.text.startswith("V1 is")


def test_prompts_are_judged_against_coop_at_the_most_shots():
    rows = (
        comparison("calshift", 0.01, "calshift", "coop", shots=1),
        comparison("calshift", 0.04, "", "coop"),
        comparison("coop", 0.01, "coop", "zero_shot"),
    )
    (headline,) = headlines([study(*rows, track="prompting")], 0.05)
    assert headline.text == "no method is clearly better calibrated or more accurate than CoOp."


def test_a_calibrator_that_beats_coop_is_not_denied():
    rows = (
        comparison("calshift", 0.04, "", "coop"),
        comparison("coop_dirichlet", 0.18, "coop_dirichlet", "coop", metric="accuracy"),
    )
    before, after = said(study(*rows, track="prompting")).split("With a calibrator on top")
    assert before.startswith("without a calibrator, no method is clearly")
    assert "CoOp + Dirichlet calibration is clearly more accurate" in after


@pytest.mark.parametrize(("baseline", "title"), [("coop", "CoOp"), ("zero_shot", "Zero-shot")])
def test_a_few_shot_head_meets_coop_or_else_zero_shot(baseline, title):
    text = said(study(comparison("head", 0.01, "head", baseline), track="prompting"))
    assert text.startswith(f"head is clearly better calibrated than {title};")


def test_a_single_method_has_no_winner():
    assert "none is called better" in said(study())
