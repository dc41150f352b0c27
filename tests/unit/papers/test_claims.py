from dataclasses import replace
from pathlib import Path

import pytest

from frozencal.papers.claims import CLAIMS, INCONCLUSIVE, NOT_REPRODUCED, REPRODUCED, claims_table
from frozencal.papers.measurements import OTHER_VIEWS
from frozencal.papers.shown import NOT_RUN
from tests.unit.papers.paper_runs import Run, calshift_as_published, probing_as_published


def judged(run):
    return claims_table(run.measured(), run.paper).values.set_index("name")


def changing(prefix, **changes):
    return lambda setting, arguments: arguments | changes if prefix in setting else arguments


def test_the_probing_papers_own_numbers_reproduce_every_claim():
    claims = judged(probing_as_published())
    assert set(claims.verdict) == {REPRODUCED}
    assert "Lower in 6" in claims.evidence["six_of_eight"]
    assert "Wins 3, losses 3, ties 9." in claims.evidence["v_against_bcalerr"]
    assert "Wins 0, losses 4, ties 4." in claims.evidence["v_against_ts"]


def test_without_measured_no_claim_is_run():
    claims = judged(Run("probing", "calshift"))
    assert list(claims.verdict) == [NOT_RUN] * len(CLAIMS)


@pytest.mark.parametrize(
    "study", [{"miniature": True}, {"deviations": ["a subset"]}, {"deviations": [OTHER_VIEWS]}]
)
def test_a_changed_study_is_never_a_reproduction(study):
    for run in probing_as_published(changing("", **study)), calshift_as_published(**study):
        assert set(judged(run).verdict) == {NOT_RUN}


def test_another_backbone_of_the_same_family_is_never_a_reproduction():
    run = probing_as_published()
    run.studies = [replace(each, backbone=f"{each.backbone}_small") for each in run.studies]
    for row in (row for rows in run.rows.values() for row in rows):
        row["study"] += "_small"
    assert set(judged(run).verdict) == {NOT_RUN}


def test_a_claim_with_a_setting_missing_is_inconclusive():
    run = probing_as_published(lambda setting, given: "cifar100" not in setting and given)
    assert set(judged(run).verdict) == {INCONCLUSIVE}


ALL_TIES = {"best_v_vs_bcalerr": "tie", "best_v_vs_ts": "tie"}
ALL_WINS = {"best_v_vs_bcalerr": "win", "best_v_vs_ts": "win"}
COUNTS = ["v_against_bcalerr", "v_against_ts"]


@pytest.mark.parametrize(
    ("change", "names", "verdict"),
    [
        (changing("stl10/clip", v=1.5), ["clip_regime", "three_regimes"], NOT_REPRODUCED),
        (changing("dinov2", ts=3.0), ["dinov2_regime", "three_regimes"], NOT_REPRODUCED),
        (changing("cifar10/wrn", ts=0.3), ["cnn_regime", "three_regimes"], NOT_REPRODUCED),
        (changing("cifar100/wrn", other=("focal", 0.5)), ["cnn_regime"], NOT_REPRODUCED),
        (changing("cifar100/wrn", other=("focal", 1.5)), ["cnn_regime"], INCONCLUSIVE),
        (changing("", noise=3), ["clip_regime", "dinov2_regime", "three_regimes"], INCONCLUSIVE),
        (changing("stl10/dinov2", ts=0.1), ["six_of_eight"], NOT_REPRODUCED),
        (changing("stl10/clip", seeds=ALL_WINS), COUNTS, NOT_REPRODUCED),
        (changing("stl10/clip", seeds=ALL_TIES), COUNTS, INCONCLUSIVE),
        (changing("", seeds=ALL_TIES), COUNTS, NOT_REPRODUCED),
    ],
)
def test_a_result_against_the_paper_changes_its_verdict(change, names, verdict):
    measured = probing_as_published(change).measured()
    assert {claim.judge(measured).verdict for claim in CLAIMS if claim.name in names} == {verdict}


def test_seeds_without_variance_confirm_no_tie():
    run = probing_as_published()
    for test in run.rows["significance"]:
        if test["seed_verdict"] == "tie":
            test |= {"p_t": None, "note": "no seed variance"}
    assert set(judged(run).verdict[COUNTS]) == {INCONCLUSIVE}


def test_a_verdict_that_rests_on_mdfl_says_so():
    claims = judged(probing_as_published(changing("dinov2", other=("mdfl", 0.2))))
    flagged = claims.index[claims.evidence.str.contains("MDFL")]
    assert list(flagged) == ["dinov2_regime", "six_of_eight"]


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ({"gain": -1}, NOT_REPRODUCED),
        ({"gain": 0.2, "noise": 0.001}, NOT_REPRODUCED),  # real, but far short of the claim
        ({"noise": 6}, INCONCLUSIVE),
    ],
)
def test_other_gains_change_calshifts_verdicts(options, verdict):
    assert set(judged(calshift_as_published(**options)).verdict) == {verdict}


def test_calshifts_own_numbers_reproduce_its_gains_in_points_and_relative():
    claims = judged(calshift_as_published())
    assert set(claims.verdict) == {REPRODUCED}
    evidence = claims.evidence
    assert "published +3.50 (+4.3%)" in evidence["headline_accuracy"]
    assert "-0.17 [-0.22, -0.12] points (-5.8%)" in evidence["headline_ece"]


def test_an_ece_gain_within_the_noise_floor_is_inconclusive():
    run = calshift_as_published()
    for row in run.rows["prompting"]:
        row["ece_floor_high"] = 0.2
    verdicts = judged(run).verdict
    assert set(verdicts.filter(like="_ece")) == {INCONCLUSIVE}
    assert set(verdicts.filter(like="_accuracy")) == {REPRODUCED}


def test_a_mean_over_domains_needs_every_domain():
    verdicts = judged(calshift_as_published(without=[("office_home", "d2")])).verdict
    assert verdicts["headline_ece"] == NOT_RUN
    assert verdicts["headline_accuracy"] == verdicts["shift_ece"] == INCONCLUSIVE
    assert verdicts["datasets_ece"] == REPRODUCED


def test_the_reviewers_page_gives_every_criterion_word_for_word():
    page = (Path(__file__).parents[3] / "docs" / "reproducing.md").read_text(encoding="utf-8")
    for claim in CLAIMS:
        assert claim.statement in page
        assert claim.criterion in page
