from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest

from frozencal import load_model
from frozencal.analysis.results import Outcomes
from frozencal.errors import InputError
from frozencal.inputs import class_indices
from frozencal.model.promise import Curve, find_threshold, running_units, share_interval
from frozencal.model.rule_fitting import fit_promise, fit_rules
from frozencal.model.rules import HeldOut, Policy, assess, decide, probabilities_of, verdict
from tests.unit.model import made_up
from tests.unit.model.made_up import CLASSES


def promise_for(confidence, correct, groups=None, **policy):
    rows = len(correct)
    groups = np.arange(rows) if groups is None else groups
    outcomes = Outcomes(np.zeros(rows, int), groups, 1 - correct.astype(int), confidence)
    return fit_promise(outcomes, "ab", Policy(**policy))


def misses_and_share(rows, copies=1, by_group=True, draws=300, assurance=0.9):
    """The most confident share s of answers has an error of s^3 / 8: 5% at s = 0.737."""
    random, thresholds = np.random.default_rng(0), []
    for _ in range(draws):
        confidence = 1 - random.random(rows) ** 3 / 2
        drawn = confidence, random.random(rows) < confidence, np.arange(rows)
        confidence, correct, groups = (each.repeat(copies) for each in drawn)
        curve = Curve.of(confidence, correct, groups if by_group else np.arange(len(groups)))
        thresholds.append(find_threshold(curve, 0.05, assurance) or 1)
    shares = np.cbrt(2 * (1 - np.array(thresholds)))
    return np.mean(shares**3 / 8 > 0.05), shares.mean()


def logits_and_labels(rows, seed, **how):
    made = made_up.features(rows, seed, signal=1.5, **how)
    return 1.5 * made.values[:, :3] + np.log(how.get("shares", 1)), made.examples.labels


def test_the_tested_threshold_keeps_its_assurance_where_the_untested_one_does_not():
    missed, share = misses_and_share(400, draws=1500)
    assert missed <= 0.1
    assert share > 0.55
    assert misses_and_share(400, assurance=None)[0] > 0.4


def test_copies_of_an_image_add_no_evidence():
    assert misses_and_share(200, copies=4, draws=60) == misses_and_share(200, draws=60)
    assert misses_and_share(200, copies=8, by_group=False, draws=60)[0] > 0.15


def test_it_takes_45_right_answers():
    confidence, correct = np.linspace(0.9, 1, 45), np.ones(45, bool)
    assert promise_for(confidence, correct).threshold == 0.9
    assert promise_for(confidence[1:], correct[1:]).threshold is None


def test_one_early_error_does_not_end_the_walk():
    correct = np.arange(600) != 3
    assert promise_for(np.linspace(1, 0.8, 600), correct).answered == 600


def test_equal_confidences_are_answered_together():
    promise = promise_for(np.repeat([1.0, 0.9], 100), np.arange(200) < 150)
    assert (promise.threshold, promise.answered, promise.wrong) == (0.95, 100, 0)


@pytest.mark.parametrize("rows", [6, 12, 30])
def test_what_few_images_are_said_to_need_and_support_is_true(rows):
    def for_right_answers(count, **policy):
        return promise_for(np.linspace(0.9, 1, count), np.ones(count, bool), **policy)

    promise = for_right_answers(rows)
    shortfall = promise.shortfall
    assert 45 <= rows + shortfall.more_images <= 48
    assert for_right_answers(rows, target_error=shortfall.supported_error).answered == rows
    assert for_right_answers(rows, target_error=shortfall.supported_error - 0.01).answered == 0
    assert f"about {shortfall.more_images} more" in str(promise)


def test_a_poor_model_is_not_told_to_get_more_images():
    promise = promise_for(np.linspace(1, 0.5, 500), np.arange(500) % 4 != 3)
    assert promise.shortfall.more_images is None
    assert "errs too often" in str(promise)


def test_a_rare_class_that_is_missed_is_named_and_sets_per_class_cover_it():
    shares = [0.98, 0.01, 0.01]
    logits, labels = logits_and_labels(3000, 0, shares=shares)
    unseen, truth = logits_and_labels(30000, 1, shares=shares)
    rules, per_class = (
        fit_rules(HeldOut(logits, labels, np.arange(3000)), CLASSES, Policy(sets_per_class=each))
        for each in (False, True)
    )
    assert [each.name for each in rules.promise.catches] == ["dog", "eel"]
    assert 'class "dog"' in str(rules.promise)
    assert decide(rules, probabilities_of(unseen)).label_set[truth == 1, 1].mean() < 0.6
    assert decide(per_class, probabilities_of(unseen)).label_set[truth == 1, 1].mean() > 0.8


def test_one_groups_errors_do_not_make_a_class_weak():
    labels = (np.arange(2000) < 30).astype(int)
    logits = 3 * np.eye(2)[np.where(np.arange(2000) < 10, 0, labels)]
    alone, in_tens = (
        fit_rules(HeldOut(logits, labels, groups), "ab", Policy()).promise
        for groups in (np.arange(2000), np.arange(2000) // 10)
    )
    assert [each.name for each in alone.catches] == ["b"]
    assert (in_tens.answered, in_tens.catches) == (2000, ())


def test_a_label_is_never_guessed_between_classes_that_are_spelt_alike():
    classes = ["a", "A", "nan", "Infinity"]
    assert list(class_indices(["A", "a", "nan", "infinity", 1], classes, 5)) == [1, 0, 2, 3, 1]
    with pytest.raises(InputError, match="not among the classes"):
        class_indices([1], ["01", "001"], 1)


def test_a_class_with_too_few_rows_is_in_every_set():
    logits, labels = logits_and_labels(200, 0, shares=[0.5, 0.49, 0.01])
    rules = fit_rules(HeldOut(logits, labels, np.arange(200)), CLASSES, Policy(sets_per_class=True))
    assert decide(rules, probabilities_of(logits)).label_set.all(axis=0).tolist() == [
        False,
        False,
        True,
    ]


@pytest.mark.parametrize("rows", [9, 40])
def test_label_sets_reach_their_coverage_on_average(rows):
    unseen, truth = logits_and_labels(2000, 1000)
    policy, covered = Policy(assurance=None), []
    for seed in range(300):
        rules = fit_rules(HeldOut(*logits_and_labels(rows, seed), np.arange(rows)), CLASSES, policy)
        covered.append(assess(decide(rules, probabilities_of(unseen)), truth).set_coverage)
    assert np.mean(covered) == pytest.approx(np.ceil(0.9 * (rows + 1)) / (rows + 1), abs=0.015)


@pytest.mark.parametrize("rows", [99, 199, 200, 333])
def test_label_sets_are_mapies(rows):
    from mapie.classification import SplitConformalClassifier
    from sklearn.linear_model import LogisticRegression

    train, held_out, unseen = (logits_and_labels(n, seed) for seed, n in enumerate([90, rows, 900]))
    model = LogisticRegression().fit(*train)
    mapie = SplitConformalClassifier(model, confidence_level=0.9, conformity_score="lac")
    _, expected = mapie.conformalize(*held_out).predict_set(unseen[0])
    logits = model.decision_function(held_out[0])
    rules = fit_rules(HeldOut(logits, held_out[1], np.arange(rows)), CLASSES, Policy())
    found = decide(rules, probabilities_of(model.decision_function(unseen[0]))).label_set
    np.testing.assert_array_equal(found, expected[:, :, 0])


def test_the_threshold_is_tested_on_what_the_flag_lets_through():
    """The flagged rows are all right. Counting them would pass a model that errs on 8%."""
    labels = np.arange(2000) % 2
    logits = 3 * np.eye(2)[np.where(np.arange(2000) < 80, 1 - labels, labels)]
    rows, asked = HeldOut(logits, labels, np.arange(2000)), ("ab", Policy(unfamiliar_rate=0.5))
    assert fit_rules(rows, *asked).promise.answered == 2000
    flagged = replace(rows, unfamiliarity=np.linspace(0, 1, 2000))
    assert fit_rules(flagged, *asked).promise.threshold is None


@pytest.mark.parametrize("is_pool", [False, True])
def test_the_flag_keeps_its_rate_and_notices_another_kind_of_row(is_pool):
    train = made_up.features(1000, 1)
    if is_pool:  # each row has a twin in its group
        twins = np.arange(2000) // 2
        train = replace(train, values=train.values[twins], examples=train.examples.take(twins))
    model = made_up.model(train, train if is_pool else made_up.features(1000, 2))
    unseen = made_up.features(4000, 3).values
    assert model.decisions(unseen).unfamiliar.mean() == pytest.approx(0.02, abs=0.012)
    assert model.decisions(-unseen).abstain.all()
    assert model.promise.evidence == ("out_of_fold" if is_pool else "validation")


def test_a_large_training_set_gives_a_small_model_that_keeps_its_rare_class(tmp_path):
    pool = made_up.features(30000, 1, shares=[0.9, 0.098, 0.002])
    model = made_up.model(pool, pool)
    assert len(model.reference) == 2048
    assert len(model.held_out.labels) == 20000
    assert model.unfamiliarity(pool.values[pool.examples.labels == 2]).max() < 1e-5
    stored = load_model(model.save(tmp_path))
    assert stored.rules == model.rules
    before, after = (each.decisions(-pool.values[:9]) for each in (model, stored))
    np.testing.assert_equal(vars(after), vars(before))


def test_two_images_a_class_give_labels_and_no_promise():
    pool = made_up.features(6, 1, signal=5)
    model, unseen = made_up.model(pool, pool, signal=5), made_up.features(200, 2, 5)
    found = assess(model.decisions(unseen.values), unseen.examples.labels)
    assert (found.accuracy, found.answered, found.set_size) == (1, 0, 3)
    assert "6 labelled images cannot show" in str(model.promise)
    assert verdict(found, 0.05) == "no_answers"


def test_the_interval_is_clopper_pearson_on_groups():
    wrong = np.arange(42) < 1
    expected = binomtest(1, 42).proportion_ci()
    assert share_interval(wrong, np.arange(42)) == pytest.approx(expected)
    assert share_interval(wrong.repeat(5), np.arange(42).repeat(5)) == pytest.approx(expected)
    assert running_units(np.array([7, 3, 7, 7])) == pytest.approx([1, 2, 9 / 5, 16 / 10])


@pytest.mark.parametrize(
    ("wrong", "expected"),
    [(2, "met"), (9, "probably_met"), (12, "probably_missed"), (21, "missed")],
)
def test_a_verdict_respects_the_interval(wrong, expected):
    logits = np.tile([3.0, 0], (200, 1))
    rules = fit_rules(HeldOut(logits, np.zeros(200, int), np.arange(200)), "ab", Policy())
    found = assess(decide(rules, probabilities_of(logits)), (np.arange(200) < wrong).astype(int))
    assert (found.wrong, verdict(found, 0.05)) == (wrong, expected)
