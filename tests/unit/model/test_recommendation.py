from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

from frozencal.analysis.bootstrap import could_be_highest, resample
from frozencal.analysis.results import Outcomes
from frozencal.calibrators import calibrator_from_card
from frozencal.errors import InputError
from frozencal.model.choosing import is_clearly_lower
from frozencal.model.promise import Promise
from frozencal.model.recommendation import domains_of_answers, make_finalist
from frozencal.model.rules import Policy
from frozencal.registry import Method
from tests import simulated
from tests.simulated import calibrated_logits, make_study
from tests.unit.analysis.studies import QUICK, Tables, block, probe, sample, scored, tables_of

TS_ONLY = replace(QUICK, calibrators=["ts"], ts_on_all=False)
WITH_SOLVED = make_study("", "", "").methods | {
    "solved": Method("solved", "Solved", role="converged")
}


def blocks_of(labels, **logits):
    runs = [probe(method) for method in logits]
    return [block(name, labels, runs, list(logits.values())) for name in ("val", "test")]


def warnings_of(tables):
    return " ".join(tables["warnings"]["message"])


@pytest.mark.parametrize("select_on", ["ece", "nll", "brier"])
def test_ce_ts_is_preferred_when_nothing_is_clearly_better(tmp_path, select_on):
    logits, labels = sample()
    rivals = {f"rival{factor}": factor * logits for factor in (0.85, 0.9, 0.95, 1, 1.05, 1.1)}
    blocks = blocks_of(labels, ce=3 * logits, **rivals)
    settings = replace(TS_ONLY, select_on=select_on)
    (found,) = tables_of(tmp_path, blocks, settings=settings).recommendations
    assert found.method == "ce_ts"
    assert "cannot be told apart" in found.reason


def test_a_converged_head_is_preferred_when_nothing_is_clearly_better(tmp_path):
    logits, labels = sample()
    nudged = logits + 0.01 * np.random.default_rng(0).normal(size=logits.shape)
    blocks = blocks_of(labels, ce=logits, solved=nudged, v1=logits)
    tables = tables_of(tmp_path, blocks, settings=TS_ONLY, methods=WITH_SOLVED)
    assert tables.recommendations[0].method == "solved_ts"
    assert "behind_converged" not in set(tables["warnings"]["code"])


def test_probes_clearly_behind_a_converged_head_are_named(tmp_path):
    logits, labels = sample()
    weak = calibrated_logits(np.random.default_rng(1), labels, 4, 1.0)
    blocks = blocks_of(labels, ce=weak, solved=logits, v1=logits)
    tables = tables_of(tmp_path, blocks, settings=TS_ONLY, methods=WITH_SOLVED)
    assert "is clearly ahead of Cross-entropy. Those probes" in warnings_of(tables)


def test_a_probe_that_keeps_up_with_one_converged_head_is_not_called_unconverged(tmp_path):
    logits, labels = sample()
    weak = calibrated_logits(np.random.default_rng(1), labels, 4, 1.0)
    methods = WITH_SOLVED | {"exact": Method("exact", "Exact", role="converged")}
    blocks = blocks_of(labels, ce=weak, exact=weak, solved=logits)
    tables = tables_of(tmp_path, blocks, settings=TS_ONLY, methods=methods)
    assert "behind_converged" not in set(tables["warnings"]["code"])


def test_the_baseline_is_averaged_over_its_folds_as_the_model_is(tmp_path):
    (logits, labels), (test, test_labels) = sample(rows=900), sample(1)
    runs = [probe("ce", fold, fold=fold) for fold in range(3)]
    heads = test + np.random.default_rng(0).normal(0, 2, (3, *test.shape))
    blocks = [
        block("val", labels[rows], [run], [logits[rows]], rows=rows)
        for run, rows in zip(runs, np.split(np.arange(900), 3), strict=True)
    ]
    blocks.append(block("test", test_labels, runs, heads))
    (found,) = tables_of(tmp_path, blocks, settings=TS_ONLY, folds=True).recommendations
    average = softmax(calibrator_from_card(found.calibrator).apply(heads.mean(axis=0)), axis=1)
    nll = -np.log(average[np.arange(len(test)), test_labels]).mean()
    assert found.baseline.as_model["nll"] == pytest.approx(nll, rel=1e-4)
    assert found.baseline.test["nll"] > 1.2 * nll


@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_an_image_that_several_seeds_hold_out_counts_once_in_the_promise(tmp_path, seeds):
    logits, labels = sample(rows=600)
    runs = [probe("ce", seed, fold=seed % 2) for seed in range(seeds)]
    blocks = []
    for run in runs:
        rows = np.arange(run.fold, 600, 2)
        blocks.append(block("val", labels[rows], [run], [logits[rows]], rows=rows))
    blocks.append(block("test", labels, runs, [logits] * seeds))
    (found,) = tables_of(tmp_path, blocks, settings=TS_ONLY, folds=True).recommendations
    assert (found.promise.images, found.promise.groups, found.heads_averaged) == (600, 600, seeds)
    assert 0 < found.promise.answered <= 600


def test_leaked_test_images_count_in_no_score_of_the_model_or_its_baseline(tmp_path, monkeypatch):
    logits, labels = sample()
    blocks, is_right = blocks_of(labels, ce=logits), logits.argmax(axis=1) == labels
    ids = np.array(blocks[1].examples.ids)

    def recommended(leaked):
        monkeypatch.setattr(simulated, "make_finalist", partial(make_finalist, leaked=leaked))
        return tables_of(tmp_path, blocks, settings=TS_ONLY).recommendations[0]

    found = recommended(ids[is_right][:100].tolist())
    accuracy = (is_right.sum() - 100) / (len(ids) - 100)
    assert (found.leaked, found.assessments["test"].images) == (100, len(ids) - 100)
    assert found.test["accuracy"] == found.baseline.as_model["accuracy"] == pytest.approx(accuracy)
    with pytest.raises(InputError, match=r"near copies of images in other splits.*group_pattern"):
        recommended(ids[10:].tolist())


MANIFEST = pd.DataFrame(
    {
        "id": list("abcde"),
        "split": ["test"] * 4 + ["train"],
        "group": ["x", "x", "", "", "x"],
        "domain": ["web", "shop", "web", "", "other"],
    }
)


def test_each_test_image_has_its_own_domain():
    model = SimpleNamespace(promise=Promise(threshold=0, target_error=0.1))
    assert domains_of_answers(MANIFEST, model) == {"a": "web", "b": "shop", "c": "web"}


def test_a_case_has_the_domains_of_all_its_images():
    model = SimpleNamespace(promise=Promise(threshold=0, target_error=0.1, answer_for="group"))
    assert domains_of_answers(MANIFEST, model) == {"x": "shop + web", "c": "web"}


def test_a_clearly_better_calibrated_objective_beats_ce_ts(tmp_path):
    logits, labels = sample(rows=3000)
    erratic = logits * np.where(np.arange(3000) % 2, 10, 0.2)[:, None]
    tables = tables_of(tmp_path, blocks_of(labels, ce=erratic, v1=logits), settings=TS_ONLY)
    assert tables.recommendations[0].method == "v1"
    assert "more than noise" in tables.recommendations[0].reason


def test_a_blunt_model_loses_although_its_ece_is_lower(tmp_path):
    logits, labels = sample(rows=3000)
    answers = logits.argmax(axis=1)
    hits = (answers == labels).mean()
    always_as_sure = np.log(np.where(np.eye(4)[answers], hits, (1 - hits) / 3))
    tables = tables_of(tmp_path, blocks_of(labels, ce=always_as_sure, v1=logits), settings=TS_ONLY)
    assert tables["summary"].sort_values("val_ece")["objective"].iloc[0] == "ce"
    assert tables.recommendations[0].method == "v1"


@pytest.mark.parametrize(
    ("rows", "classes", "expected"),
    [(3000, 4, "ce_dirichlet"), (150, 4, "ce_ts"), (12000, 32, "ce_vector")],
)
def test_a_calibrator_with_many_weights_cannot_win(tmp_path, rows, classes, expected):
    logits, labels = sample(rows=rows, classes=classes, signal=3)
    muddled = logits + 0.9 * np.roll(logits, 1, axis=1) + np.arange(classes) % 2
    tables = tables_of(tmp_path, blocks_of(labels, ce=muddled))
    assert tables["summary"].sort_values("val_nll")["method"].iloc[0] == "ce_dirichlet"
    assert tables.recommendations[0].method == expected


def test_backbones_on_a_split_and_on_folds_are_compared_on_the_same_rows(tmp_path):
    """On its own rows the weak one has the lower NLL, as those are the easy ones."""
    logits, labels = sample(rows=900)
    easy = np.flatnonzero(logits.argmax(axis=1) == labels)[:290]
    easy = np.append(easy, np.flatnonzero(logits.argmax(axis=1) != labels)[:10])
    noisy = logits + 0.8 * np.random.default_rng(0).normal(size=logits.shape)
    one, three = [probe("ce")], [probe("ce", fold, fold=fold) for fold in range(3)]
    on_split = [block("val", labels[easy], one, [noisy[easy]], rows=easy)]
    on_folds = [
        block("val", labels[rows], [run], [logits[rows]], rows=rows)
        for run, rows in zip(three, np.split(np.arange(900), 3), strict=True)
    ]
    weak, strong = (
        scored(
            tmp_path,
            [*val, block("test", labels, runs, [logits] * len(runs))],
            backbone=name,
            folds=len(runs) > 1,
            settings=TS_ONLY,
        )
        for name, val, runs in [("weak", on_split, one), ("strong", on_folds, three)]
    )
    tables = Tables([weak, strong])
    own_nll = tables["summary"].query("method == 'ce_ts'").set_index("backbone")["val_nll"]
    assert own_nll["weak"] < own_nll["strong"]
    assert tables.recommendations[0].backbone == "strong"
    assert "the same 300 held-out images" in tables.recommendations[0].reason


def test_good_probabilities_of_a_rare_class_are_recommended_though_it_is_never_answered(tmp_path):
    labels = (np.arange(3000) % 100 == 0).astype(int)
    logits = np.log(
        np.where(labels[:, None] | (np.arange(3000)[:, None] % 25 == 1), [0.8, 0.2], [0.999, 0.001])
    )
    (found,) = tables_of(tmp_path, blocks_of(labels, ce=logits), settings=TS_ONLY).recommendations
    assert found.test["balanced_accuracy"] == 0.5
    assert found.test["auroc"] > 0.97


def test_nothing_is_recommended_if_all_give_the_majority_answer(tmp_path):
    labels = (np.arange(100) % 10 == 0).astype(int)
    tables = tables_of(tmp_path, blocks_of(labels, ce=np.log([[0.9, 0.1]] * 100)))
    assert tables.recommendations == []
    assert "no_model" in set(tables["warnings"]["code"])


def test_the_exported_calibrator_and_threshold_give_the_reported_errors(tmp_path):
    (val, val_labels), (test, labels), runs = sample(0, 4000), sample(1, 4000), [probe("ce")]
    blocks = [block("val", val_labels, runs, [3 * val]), block("test", labels, runs, [3 * test])]
    tables = tables_of(tmp_path, blocks)
    (found,) = tables.recommendations
    probs = softmax(calibrator_from_card(found.calibrator).apply(3 * test), axis=1)
    answered, wrong = probs.max(axis=1) >= found.threshold, probs.argmax(axis=1) != labels
    assert found.test["coverage"] == answered.mean()
    assert found.test["answered_error"] == pytest.approx(wrong[answered].mean())
    assert 0.03 < wrong[answered].mean() < 0.05
    expected = [wrong[answered & (labels == label)].mean() for label in range(4)]
    assert list(tables["abstention"]["error"]) == pytest.approx(expected)
    mistakes = tables["confusion"].query("`true` != predicted")
    assert mistakes[["count", "answered"]].sum().tolist() == [wrong.sum(), wrong[answered].sum()]
    assert tables["decisions"][["answered", "wrong"]].values.tolist() == [
        [answered.sum(), wrong[answered].sum()]
    ]
    assert list(tables["images"]["abstain"]) == list(~answered)
    assert tables["coverage"][["share_answered", "error"]].iloc[-1].tolist() == [1, wrong.mean()]


@pytest.mark.parametrize("assurance", [0.9, None])
def test_a_model_that_cannot_meet_the_target_always_abstains(tmp_path, assurance):
    logits, labels = sample(signal=0.5)
    tables = tables_of(tmp_path, blocks_of(labels, v1=logits), policy=Policy(assurance=assurance))
    (found,) = tables.recommendations
    assert (found.threshold, found.test["coverage"]) == (None, 0)
    assert tables["abstention"]["answered"].sum() == 0
    assert "always_abstains" in set(tables["warnings"]["code"])


@pytest.mark.parametrize("seed", range(5))
def test_the_paired_test_equals_scipys_and_copies_add_no_evidence(seed):
    losses, rival = np.random.default_rng(seed).normal([[1], [1.2]], 1, (2, 40))
    p = stats.ttest_rel(losses, rival, alternative="less").pvalue
    for rows in (np.arange(40), np.arange(40).repeat(5)):
        assert is_clearly_lower(losses[rows], rival[rows], rows, p * 1.01)
        assert not is_clearly_lower(losses[rows], rival[rows], rows, p * 0.99)


@pytest.mark.parametrize(("gain", "is_clear"), [(1e-12, False), (1e-6, False), (1e-3, True)])
@pytest.mark.parametrize("scale", [0, 1])
def test_a_steady_gain_is_no_win_if_rounding_could_explain_it(scale, gain, is_clear):
    losses = np.random.default_rng(0).exponential(scale, 500)
    assert is_clearly_lower(losses, losses + gain, np.arange(500), 0.05) == is_clear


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


def test_a_model_no_better_than_the_class_frequencies_gets_a_warning(tmp_path):
    logits, labels = sample(signal=0.6)
    tables = tables_of(tmp_path, blocks_of(labels, v1=20 * logits), settings=TS_ONLY)
    assert "uninformative" in set(tables["warnings"]["code"])
