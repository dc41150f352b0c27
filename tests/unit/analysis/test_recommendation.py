import numpy as np
import pytest
from scipy.special import softmax

from frozencal.analysis.abstention import abstention_threshold
from frozencal.analysis.bootstrap import could_be_highest, resample
from frozencal.analysis.calibrators import apply_calibrator
from frozencal.records.results import Outcomes
from tests.simulated import calibrated_logits
from tests.unit.analysis.studies import QUICK, Tables, block, probe, sample, scored, tables_of

TS_ONLY = QUICK | {"calibrators": ["ts"], "ts_on_all": False}


def blocks_of(labels, **logits):
    runs = [probe(method) for method in logits]
    return [block(name, labels, runs, list(logits.values())) for name in ("val", "test")]


@pytest.mark.parametrize("select_on", ["ece", "nll", "brier"])
def test_ce_ts_is_preferred_when_nothing_is_clearly_better(tmp_path, select_on):
    logits, labels = sample()
    rivals = {f"rival{factor}": factor * logits for factor in (0.85, 0.9, 0.95, 1, 1.05, 1.1)}
    blocks = blocks_of(labels, ce=3 * logits, **rivals)
    (found,) = tables_of(
        tmp_path, blocks, settings=TS_ONLY | {"select_on": select_on}
    ).recommendations
    assert found["method"] == "ce_ts"
    assert "cannot be told apart" in found["reason"]


def test_a_clearly_better_calibrated_objective_beats_ce_ts(tmp_path):
    logits, labels = sample(rows=3000)
    erratic = logits * np.where(np.arange(3000) % 2, 10, 0.2)[:, None]
    tables = tables_of(tmp_path, blocks_of(labels, ce=erratic, v1=logits), settings=TS_ONLY)
    assert tables.recommendations[0]["method"] == "v1"
    assert "more than noise" in tables.recommendations[0]["reason"]


def test_a_less_accurate_backbone_loses_however_well_calibrated(tmp_path):
    logits, labels = sample()
    weak = calibrated_logits(np.random.default_rng(1), labels, 4, 1.0)
    studies = [
        scored(tmp_path, blocks_of(labels, ce=weak), backbone="weak", settings=TS_ONLY),
        scored(tmp_path, blocks_of(labels, v1=4 * logits), backbone="strong", settings=TS_ONLY),
    ]
    assert [each["backbone"] for each in Tables(tmp_path, studies).recommendations] == ["strong"]


@pytest.mark.parametrize("rows", [30, 100, 1000])
@pytest.mark.parametrize("seed", range(4))
def test_the_majority_answer_is_never_recommended(tmp_path, rows, seed):
    labels = (np.arange(rows) % 10 == 0).astype(int)
    majority = np.log([[0.9, 0.1]] * rows)
    weak = 3 * calibrated_logits(np.random.default_rng(seed), labels, 2, 0.6)
    tables = tables_of(tmp_path, blocks_of(labels, ce=majority, v1=weak))
    assert all(each["method"].startswith("v1") for each in tables.recommendations)
    assert tables.recommendations or rows == 30


def test_nothing_is_recommended_if_all_give_the_majority_answer(tmp_path):
    labels = (np.arange(100) % 10 == 0).astype(int)
    tables = tables_of(tmp_path, blocks_of(labels, ce=np.log([[0.9, 0.1]] * 100)))
    assert tables.recommendations == []
    assert tables["warnings"]["message"].str.contains("No model is recommended").any()


def test_the_exported_calibrator_and_threshold_give_the_reported_errors(tmp_path):
    (val, val_labels), (test, labels), runs = sample(0, 4000), sample(1, 4000), [probe("ce")]
    blocks = [block("val", val_labels, runs, [3 * val]), block("test", labels, runs, [3 * test])]
    tables = tables_of(tmp_path, blocks)
    (found,) = tables.recommendations
    probs = softmax(apply_calibrator(found["calibrator"], 3 * test), axis=1)
    answered, wrong = probs.max(axis=1) >= found["threshold"], probs.argmax(axis=1) != labels
    assert found["test"]["coverage"] == answered.mean()
    assert found["test"]["answered_error"] == pytest.approx(wrong[answered].mean())
    assert wrong[answered].mean() == pytest.approx(0.05, abs=0.015)
    expected = [wrong[answered & (labels == label)].mean() for label in range(4)]
    assert list(tables["abstention"]["error"]) == pytest.approx(expected)
    mistakes = tables["confusion"].query("`true` != predicted")
    assert mistakes[["count", "answered"]].sum().tolist() == [wrong.sum(), wrong[answered].sum()]


@pytest.mark.parametrize(
    ("wrong", "target", "expected"),
    [
        ([], 0.05, 0.5725),
        ([8, 9], 0.125, 0.595),
        ([0, 1, 2], 0.25, None),
        ([1, 2, 3, 4], 0.1, None),
    ],
)
def test_the_threshold_answers_as_many_as_the_target_allows(wrong, target, expected):
    rows = np.arange(10)
    outcomes = Outcomes(np.zeros(10, int), rows, np.isin(rows, wrong), 1 - 0.045 * rows - 0.0225)
    found = abstention_threshold(outcomes, target)
    assert found == (expected and pytest.approx(expected))


def test_a_model_that_cannot_meet_the_target_always_abstains(tmp_path):
    logits, labels = sample(signal=0.4)
    tables = tables_of(tmp_path, blocks_of(labels, v1=logits))
    (found,) = tables.recommendations
    assert (found["threshold"], found["test"]["coverage"]) == (None, 0)
    assert tables["abstention"]["answered"].sum() == 0
    assert tables["warnings"]["message"].str.contains("always abstains").any()


@pytest.mark.parametrize("seed", range(3))
def test_a_large_field_of_equals_stays_in_the_running_and_a_worse_model_does_not(seed):
    rng, rows = np.random.default_rng(seed), np.arange(500)
    models = [
        Outcomes(np.zeros(500, int), rows, rng.random(500) > accuracy, np.ones(500))
        for accuracy in [0.9] * 100 + [0.75]
    ]
    kept = could_be_highest(*resample(models, "accuracy", bins=15, resamples=500), alpha=0.05)
    assert sum(kept[:100]) >= 85
    assert not kept[100]


def test_a_clear_gap_in_nll_is_not_vetoed_by_the_floor_of_ece(tmp_path):
    logits, labels = sample(rows=3000)
    answers = logits.argmax(axis=1)
    hits = (answers == labels).mean()
    always_as_sure = np.log(np.where(np.eye(4)[answers], hits, (1 - hits) / 3))
    blocks = blocks_of(labels, ce=always_as_sure, v1=logits)
    tables = tables_of(tmp_path, blocks, settings=TS_ONLY | {"select_on": "nll"})
    assert tables.recommendations[0]["method"] == "v1"


def test_a_model_no_better_than_the_class_frequencies_gets_a_warning(tmp_path):
    logits, labels = sample(signal=0.6)
    tables = tables_of(tmp_path, blocks_of(labels, v1=20 * logits), settings=TS_ONLY)
    assert tables["warnings"]["message"].str.contains("no better than the class frequencies").any()
