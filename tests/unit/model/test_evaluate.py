import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import frozencal
from frozencal.calibrators import CALIBRATORS, LabelledLogits
from frozencal.inputs import require_column_order
from frozencal.model.evaluation import evaluate
from tests.unit.model import made_up

ROWS = made_up.features(600)
LOGITS, LABELS = 2.5 * ROWS.values[:, :3].astype(float), ROWS.examples.labels


def test_overconfident_predictions_get_their_temperature_and_a_promise():
    found = evaluate(LABELS, logits=3 * LOGITS)
    assert found["ece"] == pytest.approx(frozencal.ece(softmax(3 * LOGITS, axis=1), LABELS))
    assert found["ece"] > found["ece_floor_high"]
    assert found.calibrator.temperature == pytest.approx(3, rel=0.15)
    assert found.calibrated["ts"]["nll"] < found["nll"]
    assert found.promise.answered > 400
    assert "With 90% assurance, at most 5%" in str(found)


def test_a_bias_towards_one_class_gets_a_richer_calibrator():
    found = evaluate(LABELS, logits=np.add(LOGITS, [4, 0, 0]))
    assert found.calibrated[found.calibrator.kind]["nll"] < found.calibrated["ts"]["nll"] - 0.05


def test_a_richer_calibrator_needs_ten_groups_for_each_of_its_weights():
    """Vector scaling of three classes has eight."""
    biased = np.add(LOGITS, [4, 0, 0])
    found = [evaluate(LABELS, logits=biased, groups=np.arange(600) % n) for n in (79, 80)]
    assert [each.calibrator.kind for each in found] == ["ts", "vector"]


def test_the_calibrator_is_for_the_logits_as_they_were_given():
    """Vector scaling undoes a scale for each class only if the rows were not shifted."""
    logits = LOGITS * [4, 1, 1] + [9, 7, 7]
    found = evaluate(LABELS, logits=logits)
    calibrated = found.calibrate(logits)
    assert found.calibrator.kind == "vector"
    np.testing.assert_allclose(calibrated, softmax(found.calibrator.apply(logits), axis=1))
    assert np.abs(calibrated - softmax(LOGITS, axis=1)).mean() < 0.03


def test_new_predictions_are_calibrated_in_the_form_that_was_evaluated():
    is_dog, margin = LABELS == 1, 3 * (LOGITS[:, 1] - 4)
    found = evaluate(is_dog, probabilities=expit(margin))
    assert found.calibrate([0, 1]).round(3).tolist() == [[1, 0], [0, 1]]
    assert frozencal.ece(found.calibrate(expit(margin)), is_dog) < found["ece"] / 2
    with pytest.raises(frozencal.InputError, match="fitted on 2"):
        found.calibrate([[0.2, 0.3, 0.5]])


def test_one_column_of_probabilities_given_as_logits_is_noticed():
    with pytest.raises(frozencal.InputError, match="Give probabilities="):
        evaluate(LOGITS[:, 1] > -2, logits=expit(LOGITS[:, 1] - 3)[:, None])


def test_probabilities_logits_frames_and_masked_columns_agree():
    expected = evaluate(LABELS, logits=LOGITS)
    frame = pd.DataFrame(softmax(LOGITS, axis=1), columns=made_up.CLASSES)
    masked = np.column_stack([LOGITS, np.full(len(LABELS), -np.inf)])
    for found in (
        evaluate(np.array(made_up.CLASSES)[LABELS], probabilities=frame),
        evaluate(LABELS, probabilities=frame.convert_dtypes()),
        evaluate(LABELS, logits=masked),
        evaluate(LABELS, probabilities=softmax(masked, axis=1)),
    ):
        assert found["nll"] == pytest.approx(expected["nll"])
        assert found.promise.threshold == pytest.approx(expected.promise.threshold, abs=1e-5)


def test_two_classes_may_come_as_one_column():
    is_dog, margin = LABELS == 1, LOGITS[:, 1] - 3
    expected = evaluate(is_dog, logits=np.column_stack([-margin / 2, margin / 2])).scores
    assert expected["accuracy"] == ((margin > 0) == is_dog).mean()
    assert evaluate(is_dog, logits=margin).scores == pytest.approx(expected)
    assert evaluate(is_dog, probabilities=expit(margin)[:, None]).scores == pytest.approx(expected)


def test_groups_and_the_policy_reach_the_promise():
    found = evaluate(LABELS, logits=LOGITS, groups=np.arange(600) // 60, target_error=0.01)
    assert (found.promise.groups, found.promise.threshold) == (10, None)
    assert "600 labelled images in 10 groups cannot show" in str(found)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "either probabilities= or logits="),
        ({"probabilities": [[2, 1], [0, 3]]}, "give logits="),
        ({"probabilities": [0.2, 1.4]}, "give logits="),
        ({"logits": [[np.nan, 1], [0, 3]]}, "NaN"),
        ({"logits": [1, 2, 3]}, "each of the 3 rows"),
        ({"logits": [1, 2], "classes": ["a", "a"]}, "2 different names"),
        ({"logits": [1, 2], "classes": [1, 2]}, "with classes="),
        ({"logits": [1, 2], "assurance": 90}, "assurance must be"),
    ],
)
def test_bad_input_is_refused(given, message):
    with pytest.raises(frozencal.InputError, match=message):
        evaluate([0, 1], **given)


def many_classes(seed, classes=12, rows=600, signal=5):
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=rows)
    return signal * np.eye(classes)[labels] + random.normal(size=(rows, classes)), labels


@pytest.mark.parametrize(
    "order",
    [sorted(range(12), key=str), np.roll(np.arange(12), 1), [1, 0, *range(2, 12)]],
    ids=["sorted as text", "counted from 1", "two swapped"],
)
def test_columns_in_another_order_stop(order):
    logits, labels = many_classes(0)
    with pytest.raises(frozencal.InputError, match="another order is right for 100%"):
        evaluate(labels, logits=logits[:, order])


@pytest.mark.parametrize("signal", [0, 0.5, 2])
def test_a_weak_or_one_sided_model_is_not_taken_for_another_order(signal):
    for seed in range(100):
        classes = [2, 3, 40][seed % 3]
        logits, labels = many_classes(seed, classes, rows=30 + 5 * seed, signal=signal)
        names = list(map(str, range(classes)))
        assert require_column_order(logits.argmax(1), labels, names, "") is None
        assert require_column_order(0 * labels, labels.clip(seed % 2), names, "") is None


def test_no_calibrator_moves_a_class_that_it_has_not_seen():
    logits, labels = many_classes(0, classes=4, rows=3000, signal=2)
    with pytest.warns(UserWarning, match="no example of 3"):
        found = evaluate(labels[labels != 3], logits=logits[labels != 3])
    np.testing.assert_array_equal(found.calibrate(logits).argmax(1), logits.argmax(1))
    rows = LabelledLogits(logits[labels != 3], labels[labels != 3])
    for kind in ("vector", "dirichlet"):
        calibrated = CALIBRATORS[kind].fit(rows).apply(logits)
        np.testing.assert_array_equal(calibrated.argmax(1), logits.argmax(1))
