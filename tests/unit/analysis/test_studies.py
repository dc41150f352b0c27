"""From predictions to tables."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

import frozencal
from frozencal.analysis.scoring import score_study
from frozencal.analysis.significance import holm
from frozencal.report.tables import columns_of_tables
from tests.simulated import make_study
from tests.unit.analysis.studies import (
    QUICK,
    Tables,
    block,
    probe,
    prompt,
    sample,
    scored,
    tables_of,
)
from tests.warned import fields_of

(VAL, VAL_LABELS), (TEST, LABELS) = sample(0), sample(1)


def scaled(runs, on_val, on_test=None, labels=LABELS):
    """Blocks in which each run is the calibrated model times its own factor."""
    return [
        block("val", VAL_LABELS, runs, [factor * VAL for factor in on_val]),
        block("test", labels, runs, [factor * TEST for factor in on_test or on_val]),
    ]


def test_ce_ts_is_one_temperature_a_seed_from_validation(tmp_path):
    rows = tables_of(tmp_path, scaled([probe("ce", 1), probe("ce", 2)], [2, 3]))["probing"]
    assert set(rows["method"]) == {"ce", "ce_ts", "ce_vector", "ce_dirichlet"}
    for factor, row in zip([2, 3], rows[rows["method"] == "ce_ts"].itertuples(), strict=True):
        temperature = frozencal.fit_temperature(factor * VAL, VAL_LABELS)
        assert row.temperature == pytest.approx(temperature, rel=1e-5)
        expected = frozencal.ece(softmax(factor * TEST / temperature, axis=1), LABELS)
        assert row.ece == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("ts_on_all", "methods"), [(True, {"v1", "v1_ts"}), (False, {"v1"})])
def test_one_seed_of_one_method_without_ce(tmp_path, ts_on_all, methods):
    settings = replace(QUICK, ts_on_all=ts_on_all)
    tables = tables_of(tmp_path, scaled([probe("v1")], [2]), settings=settings)
    assert set(tables["summary"]["method"]) == methods
    assert tables["significance"].empty
    assert tables.recommendations[0].method == max(methods)


def test_no_surviving_run_gives_empty_tables_and_says_so(tmp_path):
    tables = tables_of(tmp_path, [block("test", LABELS, [], np.empty((0, 600, 4)))])
    assert all(list(tables[name]) == columns for name, columns in columns_of_tables().items())
    assert [name for name in columns_of_tables() if len(tables[name])] == ["backbones", "warnings"]
    assert list(tables["backbones"]["outcome"]) == ["no_model"]
    assert tables.recommendations == []


def test_roles_are_chosen_on_test_and_on_validation_and_mdfl_is_flagged(tmp_path):
    runs = [probe(method) for method in ("ce", "v1", "v2", "mdfl", "dual_focal")]
    tables = tables_of(tmp_path, scaled(runs, [1, 3, 2, 4, 1], [1, 3, 4, 2, 1]))
    best = tables["best"].set_index(["role", "chosen_on"])
    assert best["method"].to_dict() == {
        ("ts", "test"): "ce_ts",
        ("best_lp", "test"): "mdfl",
        ("best_v", "test"): "v1",
        ("ts", "validation"): "ce_ts",
        ("best_lp", "validation"): "v2",
        ("best_v", "validation"): "v2",
    }
    for name, method in {"best": "method", "significance": "method_a"}.items():
        flagged = tables[name]["note"].str.contains("our definition of mdfl")
        assert flagged.equals(tables[name][method].str.startswith("mdfl"))


def test_identical_seeds_say_no_seed_variance_and_can_still_name_a_winner(tmp_path):
    runs = [probe(method, seed) for method in ("ce", "v1") for seed in (1, 2, 3)]
    tests = tables_of(tmp_path, scaled(runs, [1] * 3 + [5] * 3))["significance"]
    assert tests["note"].str.startswith("no seed variance").all()
    assert set(tests["seed_verdict"]) == {"tie"}
    assert set(tests.query("comparison == 'best_v_vs_ts'")["winner"]) == {"ce_ts 1L"}


def test_holm_families(tmp_path):
    runs = [probe(method, seed) for method in ("ce", "v1") for seed in (1, 2, 3)]
    studies = [
        scored(tmp_path, scaled(runs, [1, 1.1, 1.2, 2, 2.5, last]), backbone=str(last))
        for last in (3, 9)
    ]
    tests = Tables(studies)["significance"].query("metric == 'ece'")
    across_settings = tests.query("comparison == 'best_v_vs_ts' and chosen_on == 'test'")
    within_a_study = tests.query("comparison == 'vs_baseline' and backbone == '3'")
    for family, size in ((across_settings, 2), (within_a_study, 5)):
        assert list(family["holm_tests"]) == [size] * size
        np.testing.assert_allclose(family["p_t_holm"], holm(family["p_t"].to_numpy()))


def test_test_labels_change_no_choice(tmp_path):
    runs = [prompt("coop"), *(prompt("coop_fim", lambda1=value) for value in (0.2, 0.4))]

    def choices(folder, labels):
        blocks = scaled(runs, [3, 4, 1], [3, 1, 4], labels)
        tables = tables_of(folder, blocks, protocol="few_shot")
        rows = tables["prompting"]
        assert set(rows.query("selected and objective == 'coop_fim'")["lambda1"]) == {0.4}
        kept = rows.filter(regex="candidate|selected|temperature|val_").to_csv()
        return kept, replace(tables.recommendations[0], test={}, assessments={}, baseline=None)

    assert choices(tmp_path / "a", LABELS) == choices(tmp_path / "b", LABELS[::-1])


def test_prompts_are_compared_with_coop_at_their_shots_and_coop_with_zero_shot(tmp_path):
    runs = [prompt("zero_shot", shots=0), prompt("coop", shots=1), prompt("coop")]
    runs.append(prompt("coop_cmp", lambda2=0.4))
    settings = replace(QUICK, calibrators=[])
    tables = tables_of(tmp_path, scaled(runs, [1, 2, 3, 4]), protocol="few_shot", settings=settings)
    assert set(tables["significance"][["a", "b"]].itertuples(index=False, name=None)) == {
        ("coop 1-shot", "zero_shot"),
        ("coop 4-shot", "zero_shot"),
        ("coop_cmp lambda2=0.4 4-shot", "coop 4-shot"),
    }


def test_calibrators_follow_class_ids_and_only_ts_reaches_new_classes(tmp_path):
    runs, bias = [prompt("coop")], np.float32([0, 0, 0, 4])
    kept = LABELS >= 2
    fewer = (TEST + bias)[kept][:, [3, 2]]
    blocks = [
        block("val", VAL_LABELS, runs, [VAL + bias], subset="base"),
        block("test", LABELS, runs, [TEST], subset="new", classes=list("wxyz")),
        block("other", 3 - LABELS[kept], runs, [fewer], subset="base", classes=["c3", "c2"]),
    ]
    rows = tables_of(tmp_path, blocks, protocol="base_to_new", trained_on="base")["prompting"]
    assert set(rows.query("classes == 'new'")["method"]) == {"coop", "coop_ts"}
    accuracy = rows.query("eval_set == 'other'").set_index("method")["accuracy"]
    assert accuracy["coop_vector"] > accuracy["coop"] + 0.05


def test_dac_scales_only_the_new_classes_of_a_trained_prompt(tmp_path):
    runs, drift = (
        [prompt("zero_shot", shots=0), prompt("coop_cmp", lambda2=1)],
        np.log([0.5, 0.5, 0.25, 1]),
    )
    new = block("test", LABELS, runs, [TEST] * 2, subset="new", classes=list("wxyz"))
    blocks = [
        block("val", VAL_LABELS, runs, [VAL] * 2, subset="base"),
        block("test", LABELS, runs, [TEST] * 2, subset="base"),
        replace(new, drift={1: drift}),
    ]
    settings = replace(QUICK, calibrators=["dac"])
    rows = tables_of(tmp_path, blocks, protocol="base_to_new", trained_on="base", settings=settings)
    ece = rows["prompting"].set_index(["method", "classes"])["ece"]
    assert set(rows["prompting"]["method"]) == {"zero_shot", "coop_cmp", "coop_cmp_dac"}
    assert ece["coop_cmp_dac", "base"] == ece["coop_cmp", "base"]
    scaled_logits = TEST * np.exp(drift)[TEST.argmax(axis=1), None]
    assert ece["coop_cmp_dac", "new"] == pytest.approx(
        frozencal.ece(softmax(scaled_logits, axis=1), LABELS), abs=1e-6
    )


def test_folds_share_a_calibrator_fitted_on_all_out_of_fold_rows(tmp_path):
    runs = [probe("ce", fold, fold=fold) for fold in range(3)]
    folds = np.split(np.arange(600), 3)
    blocks = [
        block("val", VAL_LABELS[rows], [run], [2 * VAL[rows]], rows=rows)
        for run, rows in zip(runs, folds, strict=True)
    ]
    tables = tables_of(tmp_path, [*blocks, block("test", LABELS, runs, [2 * TEST] * 3)], folds=True)
    found = tables["probing"].query("method == 'ce_ts'")["temperature"]
    assert list(found) == pytest.approx([frozencal.fit_temperature(2 * VAL, VAL_LABELS)] * 3)


def test_absent_classes_and_a_faultless_validation_set_are_reported(tmp_path):
    runs, right = [probe("ce")], (VAL.argmax(axis=1) == VAL_LABELS) & (VAL_LABELS != 3)
    blocks = [
        block("val", VAL_LABELS[right], runs, [VAL[right]]),
        block("test", LABELS[LABELS > 0], runs, [TEST[LABELS > 0]]),
    ]
    tables = tables_of(tmp_path, blocks)
    messages = " ".join(tables["warnings"]["message"])
    for expected in ("validation set has no example of c3", "no example of c0", "has no error"):
        assert expected in messages
    assert set(tables["recall"]["class"]) == {"c1", "c2", "c3"}
    assert np.isfinite(tables["summary"][["ece", "nll", "auroc"]]).all(axis=None)


def test_reliability_bins_add_up_to_the_ece(tmp_path):
    tables = tables_of(tmp_path, scaled([probe("v1")], [2]))
    bins = tables["reliability"].query("candidate == 'v1 1L'")
    gap = (bins["count"] * (bins["accuracy"] - bins["confidence"]).abs()).sum() / 600
    assert gap == pytest.approx(tables["summary"]["ece"][0], abs=1e-6)
    assert bins["confidence"].between(bins["band_low"], bins["band_high"]).all()


def test_a_thousand_classes_skip_dirichlet_and_hold_one_run_at_a_time(tmp_path):
    (val, val_labels), (test, labels) = sample(0, 50, 1000, 4), sample(1, 1000, 1000, 4)
    runs = [probe("ce"), *(probe("v1", seed) for seed in range(4))]
    blocks = [block("val", val_labels, runs, [val] * 5), block("test", labels, runs, [test] * 5)]
    tracemalloc.start()
    results = score_study(make_study("", "", ""), blocks, replace(QUICK, ts_on_all=False))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * test.nbytes
    methods = {each.method for each in results.candidates.values()}
    assert methods == {"ce", "ce_ts", "ce_vector", "v1"}
    assert (
        fields_of(results.warnings, "calibrator_left_out")["calibrator"] == "Dirichlet calibration"
    )
