from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import frozencal
from tests.unit.model import made_up
from tests.unit.model.test_folder import as_first_release

NAMES = np.array(made_up.CLASSES)
SKEWED = [0.8, 0.15, 0.05]


@pytest.fixture
def model(folder):
    return frozencal.load_model(folder)


def labelled(rows, seed, **how):
    made = made_up.features(rows, seed, **how)
    return {"features": made.values, "labels": NAMES[made.examples.labels]}


def in_another_style(rows, seed):
    """Twice the contrast, so overconfident, and pointing away from the training rows."""
    given = labelled(rows, seed)
    given["features"] *= 2
    given["features"][:, -1] *= -1
    return given


def test_a_model_without_a_threshold_does_not_blame_its_confidence(model):
    rows = np.zeros((1, made_up.WIDTH), np.float32)
    rows[0, 0], rows[0, -1] = 4, 8
    starved = model.recalibrate(**labelled(20, seed=3))
    assert list(starved.predict(features=rows)["reason"]) == ["no threshold"]


def test_each_row_says_why_it_abstains(model):
    rows = np.zeros((3, made_up.WIDTH), np.float32)
    rows[:, :3], rows[:, -1] = [[4, 0, 0], [1, 1, -2], [4, 0, 0]], [8, 8, -8]
    table = model.predict(features=rows)
    assert list(table) == ["label", "confidence", "abstain", "unfamiliar", "reason", "label_set"]
    assert list(table["reason"]) == ["", "low confidence", "unfamiliar"]
    assert list(table["abstain"]) == [False, True, True]
    assert table["label_set"][0] == ["cat"]


def test_a_data_frames_columns_go_by_name(model):
    names = [f"f{index}" for index in range(made_up.WIDTH)]
    model.about = replace(model.about, features=replace(model.about.features, columns=names))
    frame = pd.DataFrame(made_up.features(50).values, columns=names)
    shuffled = frame[sorted(names)].assign(note="unused")
    pd.testing.assert_frame_equal(model.predict(features=shuffled), model.predict(features=frame))
    with pytest.raises(frozencal.InputError, match='lacks the column "f3"'):
        model.predict(features=frame.drop(columns="f3"))


def test_evaluate_counts_what_predict_shows(model):
    given = labelled(500, seed=3)
    table, found = model.predict(features=given["features"]), model.evaluate(**given)
    wrong = table["label"] != given["labels"]
    assert found.assessment.answered == (~table["abstain"]).sum()
    assert found.assessment.wrong == (wrong & ~table["abstain"]).sum()
    assert found["accuracy"] == pytest.approx(1 - wrong.mean())
    assert f"got {found.assessment.wrong} of those wrong" in str(found)


@pytest.mark.parametrize(
    "labels",
    [[0, 2], [0.0, 2.0], ["Cat", "EEL "], pd.Series(["cat", "eel"], [7, 3]), [["cat"], ["eel"]]],
)
def test_labels_are_names_or_positions(model, labels):
    rows = 9 * np.eye(made_up.WIDTH)[[0, 2]]
    assert model.evaluate(features=rows, labels=labels)["accuracy"] == 1


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"labels": ["cat", "dgo"]}, 'did you mean "dog"'),
        ({"labels": ["cat"]}, "each of the 2 rows"),
        ({"labels": ["cat", None]}, "no value in row 1"),
        ({}, "Give labels="),
        ({"labels": [0, 1], "groups": [1]}, "groups must have"),
        ({"labels": [0, 1], "target_error": 5}, "give 0.05"),
        ({"labels": [0, 1], "target_eror": 0.1}, "target_eror= is unknown"),
        ({"labels": [0, 1], "calibrator": "tss"}, 'did you mean "ts"'),
        ({"labels": [0, 1], "calibrator": "dac"}, "learns nothing from labelled images"),
        ({"features": np.ones((0, made_up.WIDTH)), "class_shares": "estimate"}, "no rows"),
        ({"features": None, "images": "features.npz"}, "has no backbone"),
        ({"labels": [0, 1], "class_shares": "estimate"}, "one or the other"),
        ({"class_shares": [1, 1, 1]}, 'pass "estimate"'),
        ({"features": None, "class_shares": {"cat": 1, "dog": 1}}, 'lacks "eel"'),
        ({"features": None, "class_shares": [1, -1, 1]}, "0 or more"),
    ],
)
def test_bad_arguments_are_explained(model, given, message):
    with pytest.raises(frozencal.InputError, match=message):
        model.recalibrate(**{"features": np.ones((2, made_up.WIDTH))} | given)


@pytest.mark.parametrize("is_old", [False, True])
def test_recalibration_restores_calibration_and_answers_on_a_new_style(folder, is_old):
    if is_old:
        as_first_release(folder)
    model, unseen = frozencal.load_model(folder), in_another_style(3000, seed=4)
    before = model.evaluate(**unseen)

    after = model.recalibrate(**in_another_style(400, seed=3)).evaluate(**unseen)

    assert before["ece"] > before["ece_floor_high"]
    assert after["ece"] < before["ece"] / 2
    assert before.assessment.share_flagged == (None if is_old else 1)
    assert after.assessment.share_flagged < 0.05
    assert after.assessment.share_answered > 0.7
    assert after.assessment.error < 1 - after["accuracy"]
    assert model.evaluate(**unseen).scores == before.scores


def test_only_fresh_independent_rows_that_fit_nothing_else_give_a_guarantee(model):
    given = labelled(400, seed=3)
    kept = model.recalibrate(**given, calibrator="keep", target_error=0.03)
    assert kept.promise.guaranteed
    assert kept.card["target_error"] == 0.03
    assert kept.card["calibrator"] == model.card["calibrator"]
    assert not model.promise.guaranteed
    assert not model.recalibrate(**given).promise.guaranteed
    pairs = np.arange(400) // 2
    assert not model.recalibrate(**given, groups=pairs, calibrator="keep").promise.guaranteed


def test_retesting_on_unfamiliar_rows_does_not_blind_the_flag(model):
    mixed = labelled(400, seed=3)
    mixed["features"][:100, -1] *= -1
    kept = model.recalibrate(**mixed, calibrator="keep")
    assert kept.evaluate(**in_another_style(200, seed=4)).assessment.share_flagged == 1
    assert 200 < kept.promise.answered <= 300
    asked = model.recalibrate(**mixed, calibrator="keep", unfamiliar_rate=0.1)
    flagged = asked.predict(features=mixed["features"])["unfamiliar"]
    assert flagged.mean() == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize("calibrator", [None, "keep"])
def test_training_rows_are_noticed_and_do_not_narrow_the_flag(model, calibrator):
    with pytest.warns(UserWarning, match="already fitted on at least 100 of these 100"):
        changed = model.recalibrate(
            **{name: rows[:100] for name, rows in labelled(300, seed=1).items()},
            calibrator=calibrator,
            find_relatives=False,
        )
    assert changed.promise.evidence == "reused"
    assert changed.evaluate(**labelled(500, seed=4)).assessment.share_flagged < 0.1


def test_given_class_shares_give_the_true_posterior(model, tmp_path):
    rows = made_up.features(2000, seed=3, shares=SKEWED).values
    shifted = model.recalibrate(class_shares={"eel": 5, "cat": 80, "dog": 15})
    shifted = frozencal.load_model(shifted.save(tmp_path / "shifted"))
    truth = model.predict_proba(features=rows) * SKEWED
    truth /= truth.sum(axis=1, keepdims=True)
    gap = np.abs(shifted.predict_proba(features=rows) - truth).mean()
    assert gap < np.abs(model.predict_proba(features=rows) - truth).mean() / 2
    assert shifted.promise.evidence == "reweighted"
    assert shifted.card["history"] == ["Adapted to given class shares."]


def test_class_shares_are_estimated_without_labels_and_do_not_pile_up(model):
    given = labelled(3000, seed=3, shares=SKEWED)
    once = model.recalibrate(features=given["features"], class_shares="estimate")
    twice = once.recalibrate(features=given["features"], class_shares="estimate")
    assert once.card["shift"]["shares"] == pytest.approx(SKEWED, abs=0.03)
    assert once.evaluate(**given)["nll"] < model.evaluate(**given)["nll"]
    assert twice.card["shift"] == once.card["shift"]


def test_new_shares_for_a_model_of_the_first_release_ask_for_labels(folder):
    as_first_release(folder)
    with pytest.raises(frozencal.InputError, match="labelled images"):
        frozencal.load_model(folder).recalibrate(class_shares=[1, 2, 3])
