"""A model holds back on changed images, gives up no class, and tells drift."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from sklearn.linear_model import Ridge

import frozencal
from frozencal.analysis.results import Outcomes
from frozencal.calibrators import TemperatureScaling
from frozencal.model.building import _held_out_copies, fit_model
from frozencal.model.change import change_of, fit_damage_axes, fit_look
from frozencal.model.choosing import default_unless_beaten
from frozencal.model.familiarity import rival_distance
from frozencal.model.promise import catch_floor
from frozencal.model.rehearsal import calibrated_copies
from frozencal.model.rule_fitting import fit_promise, fit_rules
from frozencal.model.rules import REASONS, HeldOut, Policy, decide, probabilities_of, with_threshold
from frozencal.neighbours import unit_length
from tests.unit.model import made_up
from tests.unit.model.made_up import CLASSES, WIDTH


def images(rows, seed, damaged=False, signal=4.0):
    """Damage halves the signal, which the head does not know, and shows in the middle features."""
    clean = made_up.features(rows, seed, signal / 2 if damaged else signal)
    middle = np.random.default_rng([seed, 1]).normal(size=(rows, 8)).astype(np.float32) + 5
    middle[:, 0] += 8 * damaged
    return replace(clean, values=np.hstack([clean.values, middle]))


def rehearsed_model(rehearse=True, signal=4.0, unnoticed=0):
    head, calibrator = made_up.model(signal=signal).head, TemperatureScaling(2.0)
    train, val, copies = (
        images(400, 1, signal=signal),
        images(800, 2, signal=signal),
        images(600, 3, True, signal),
    )
    copies.values[:unnoticed, WIDTH] -= 8
    logits = calibrator.apply(head.logits(val.values))
    rehearsal = (copies, head.logits(copies.values)) if rehearse else None
    return fit_model(head, calibrator, train, val, np.arange(800), logits, Policy(), rehearsal)


def assessed(model, rows):
    return model.evaluate(features=rows.values, labels=rows.examples.labels).assessment


@pytest.mark.parametrize("signal", [3.0, 4.0])
def test_rehearsal_keeps_the_target_on_damaged_images_and_costs_few_clean_answers(signal):
    clean, damaged = images(3000, 4, signal=signal), images(3000, 5, True, signal)
    plain, model = rehearsed_model(False, signal), rehearsed_model(True, signal)
    assert assessed(plain, damaged).error > 0.07
    assert assessed(model, damaged).error < 0.065
    assert assessed(model, damaged).share_answered > 0.2
    assert assessed(plain, clean).share_answered - assessed(model, clean).share_answered < 0.03
    assert "changed image" in set(model.predict(features=damaged.values)["reason"])
    np.testing.assert_array_equal(*(m.predict_proba(features=clean.values) for m in (plain, model)))


def test_a_good_model_does_not_answer_at_low_confidence():
    rows = made_up.features(1000, signal=4)
    probe = frozencal.CalibratedProbe().fit(rows.values, rows.examples.labels)
    assert 0.7 < probe.promise_.threshold <= 0.9
    assert probe.decide(made_up.features(3000, 1, signal=4).values)["abstain"].mean() < 0.06


def test_no_answer_depends_on_the_rows_beside_it(tmp_path):
    model = frozencal.load_model(rehearsed_model().save(tmp_path))
    rows = np.vstack([images(20, 4).values, images(20, 5, damaged=True).values])
    alone = [model.predict(features=row[None])["reason"][0] for row in rows]
    assert alone == list(model.predict(features=rows)["reason"])
    assert alone == list(rehearsed_model().predict(features=rows)["reason"])


def test_without_middle_features_every_image_counts_as_changed():
    model, damaged = rehearsed_model(), images(500, 5, damaged=True).values
    with pytest.warns(UserWarning, match="middle features"):
        table = model.predict(features=damaged[:, :WIDTH])
    assert table["confidence"][~table["abstain"]].min() >= min(model.rules.changed_thresholds)


def test_the_change_is_a_mahalanobis_distance():
    random = np.random.default_rng(0)
    rows, new = np.split(random.normal(size=(350, 12)) @ random.normal(size=(12, 12)) + 9, [300])
    covariance = np.cov(unit_length(rows).T)
    shrunk = 0.9 * covariance + 0.1 * np.eye(12) * covariance.trace() / 12
    centred = unit_length(new) - unit_length(rows).mean(axis=0)
    ratios = change_of(new, 12, fit_look(rows), None) / (
        centred @ np.linalg.inv(shrunk) * centred
    ).sum(1)
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-3)


def turned(rows, seed):
    """Damage that leaves the middle features ordinary, and shows in a final one."""
    found = images(rows, seed, signal=2.0)
    found.values[:, WIDTH - 1] += 4
    return found


def model_that_rehearsed_turns():
    head, calibrator, val, copies = made_up.model().head, None, images(800, 2), turned(600, 3)
    head = replace(head, weight=np.eye(3, WIDTH, dtype=np.float32) * 4, bias=np.zeros(3))
    held_out, rehearsal = head.logits(val.values), (copies, head.logits(copies.values))
    parts = head, calibrator, images(400, 1), val, np.arange(800), held_out
    return fit_model(*parts, Policy(unfamiliar_rate=None), rehearsal)


def test_rehearsed_damage_is_noticed_though_the_middle_features_miss_it(tmp_path):
    model, rows = frozencal.load_model(model_that_rehearsed_turns().save(tmp_path)), turned(3000, 5)
    usual, blind = np.quantile(model.held_out.change, 0.9), replace(model, damage_axis=None)
    assert (model.change(rows.values) > usual).mean() > 0.9
    assert (blind.change(rows.values) > usual).mean() < 0.15
    assert (model.change(images(3000, 6).values) > usual).mean() == pytest.approx(0.1, abs=0.04)
    assert assessed(model, rows).error < 0.05 < assessed(blind, rows).error


def test_recalibrating_on_turned_images_makes_them_the_usual_ones():
    model, rows, others = model_that_rehearsed_turns(), turned(600, 7), turned(3000, 8).values
    new = model.recalibrate(features=rows.values, labels=rows.examples.labels)
    usual = np.quantile(new.held_out.change, 0.9)
    assert (new.change(others) > usual).mean() == pytest.approx(0.1, abs=0.04)
    assert "change" in model.drift(features=others[:200]).signs
    assert not new.drift(features=others[:200]).drifted


@pytest.mark.parametrize("width", [5, 90])
def test_a_damage_axis_is_a_ridge_regression_without_its_own_fold(width):
    rows, folds = np.random.default_rng(0).normal(3, 2, size=(60, width)), np.arange(60) % 3
    axis = fit_damage_axes(rows[:40], folds[:40], rows[40:], folds[40:])[1]
    standard, target = (rows - rows.mean(0)) / rows.std(0), (np.arange(60) >= 40) - 1 / 3
    plain = Ridge(2 * 40, fit_intercept=False).fit(standard[folds != 1], target[folds != 1])
    np.testing.assert_allclose(axis[0] + rows @ axis[1:], plain.predict(standard), atol=1e-9)


def test_features_that_never_vary_give_a_flat_axis():
    rows = replace(images(20, 1), values=np.ones((20, WIDTH + 8), np.float32))
    head = made_up.model().head
    logits = head.logits(rows.values)
    model = fit_model(head, None, None, rows, np.arange(20), logits, Policy(), (rows, logits))
    assert not model.damage_axis[1:].any()


@pytest.mark.parametrize("seed", range(5))
def test_a_label_set_holds_the_likeliest_class(seed):
    model, rows = made_up.model(signal=5), made_up.features(500, seed, signal=seed)
    table = model.predict(features=rows.values)
    assert all(
        label in labels for label, labels in zip(table["label"], table["label_set"], strict=True)
    )


# A class that must be caught


def screening(rows, seed, positives=0.03):
    """Calibrated logits of a rare class that the likeliest answer often misses."""
    random = np.random.default_rng(seed)
    labels = (random.random(rows) < positives).astype(int)
    odds = 3 * (random.normal(size=rows) + 3 * labels) - 4.5 + np.log(0.03 / 0.97)
    return HeldOut(np.column_stack([0 * odds, odds]), labels, np.arange(rows))


def lost_and_answered(policy, seed):
    rules, unseen = fit_rules(screening(2000, seed), ["no", "yes"], policy), screening(40_000, 999)
    decisions = decide(rules, probabilities_of(unseen.logits))
    cleared = ~decisions.abstain & (decisions.predicted == 0)
    return cleared[unseen.labels == 1].mean(), 1 - decisions.abstain.mean()


def test_by_default_a_rare_class_is_not_given_up():
    lost, answered = np.mean([lost_and_answered(Policy(), seed) for seed in range(30)], axis=0)
    assert lost < 0.12
    assert answered > 0.85


def test_catch_is_kept_with_its_assurance():
    lost = [lost_and_answered(Policy(catch={"yes": 0.95}), seed)[0] for seed in range(60)]
    assert np.mean(np.array(lost) > 0.05) <= 0.15


@pytest.mark.parametrize(("rows", "floor"), [(44, None), (45, 0), (76, 0), (77, 1)])
def test_the_floor_is_the_highest_order_statistic_that_passes(rows, floor):
    assert catch_floor(np.arange(rows), np.arange(rows), 0.95, 0.9) == floor


def test_related_images_count_as_one_for_catch():
    assert catch_floor(np.arange(100), np.arange(100) // 5, 0.95, 0.9) is None


def test_with_too_few_rows_catch_refers_all_others_and_says_how_many_it_needs():
    rows = screening(600, 0)
    rules = fit_rules(rows, ["no", "yes"], Policy(target_error=0.4, catch={"yes": 0.95}))
    decisions = decide(rules, probabilities_of(rows.logits))
    assert decisions.abstain[decisions.predicted == 0].all()
    assert rules.promise.catches[0].needed == 45
    assert "45 independent labelled images" in str(rules.promise)


def test_catch_reaches_the_table_the_folder_recalibration_and_onnx(tmp_path):
    rows, unseen = made_up.features(1500), made_up.features(2000, 1)
    names, truth = (np.array(CLASSES)[each.examples.labels] for each in (rows, unseen))
    probe = frozencal.CalibratedProbe(catch={"dog": 0.99}).fit(rows.values, names)
    model = frozencal.load_model(probe.save(tmp_path / "model"))
    table = model.predict(features=unseen.values)
    assert list(table["reason"]) == list(probe.decide(unseen.values)["reason"])
    referred = table[table["reason"] == "may be dog"]
    assert referred["abstain"].all()
    assert set(referred["label"]) == {"cat", "eel"}

    [caught] = model.evaluate(features=unseen.values, labels=truth).assessment.catches
    assert caught.lost == ((truth == "dog") & (table["label"] != "dog") & ~table["abstain"]).sum()
    assert caught.lost < ((truth == "dog") & (table["label"] != "dog")).sum() / 4

    for asked, caught in [
        ({}, ["dog"]),
        ({"catch": {"eel": 0.98}}, ["eel"]),
        ({"catch": None}, []),
    ]:
        new = model.recalibrate(features=unseen.values, labels=truth, **asked)
        assert [each.name for each in new.promise.catches] == caught
    assert model.recalibrate(class_shares=[50, 1, 50]).promise.catches[0].needed is None

    model.export_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    [abstain] = session.run(["abstain"], {"features": unseen.values})
    assert list(abstain) == list(table["abstain"])


@pytest.mark.parametrize(
    ("catch", "message"), [({"dig": 0.9}, '"dog"'), ({"dog": 98}, "below 1"), ("dog", "each class")]
)
def test_a_wrong_catch_is_refused(catch, message):
    rows = made_up.features(60)
    with pytest.raises(frozencal.InputError, match=message):
        frozencal.CalibratedProbe(catch=catch).fit(
            rows.values, np.array(CLASSES)[rows.examples.labels]
        )


# Drift


def test_drift_is_told_from_chance_and_from_other_class_shares():
    model = rehearsed_model()
    for seed in range(10, 30):
        clean = images(1000, seed)
        one_class = clean.values[clean.examples.labels == seed % 3]
        assert not model.drift(features=clean.values[:200]).drifted
        assert not model.drift(features=one_class[:200]).drifted
        assert model.drift(features=images(200, seed, damaged=True).values).drifted
    assert not model.drift(features=images(20_000, 9).values).drifted


def test_a_fall_in_confidence_alone_is_drift():
    drift = rehearsed_model(rehearse=False).drift(features=images(200, 9, signal=2).values)
    assert "confidence" in drift.signs
    assert "change" not in drift.signs
    assert "promise does not apply" in str(drift)


def test_images_that_the_model_learnt_from_neither_show_drift_nor_hide_it():
    model, seen = rehearsed_model(), images(400, 1).values
    assert not model.drift(features=seen).drifted
    assert "leaves out 400 that the model learnt from" in str(model.drift(features=seen))
    for damaged in (False, True):
        found = model.drift(features=np.vstack([seen, images(100, 7, damaged).values]))
        assert (found.images, found.drifted) == (100, damaged)


def test_class_shares_are_not_estimated_from_drifted_images():
    with pytest.raises(frozencal.InputError, match="have drifted"):
        rehearsed_model().recalibrate(features=images(200, 9, True).values, class_shares="estimate")


def test_recalibrating_on_changed_images_makes_them_the_usual_ones():
    rows = images(600, 8, damaged=True)
    model = rehearsed_model().recalibrate(features=rows.values, labels=rows.examples.labels)
    assert not model.drift(features=images(200, 9, damaged=True).values).drifted
    assert model.drift(features=images(200, 9).values).drifted


def test_a_changed_minority_is_drift():
    batch = np.vstack([images(170, 9).values, images(30, 9, damaged=True).values])
    assert rehearsed_model().drift(features=batch).signs == ("change",)


def test_a_few_images_give_no_class_shares():
    with pytest.raises(frozencal.InputError, match="at least 30"):
        rehearsed_model().recalibrate(features=images(4, 9, True).values, class_shares="estimate")


def test_a_threshold_set_by_hand_keeps_the_catch_and_promises_nothing():
    rows = made_up.features(600)
    probe = frozencal.CalibratedProbe(catch={1: 0.95}).fit(rows.values, rows.examples.labels)
    new = made_up.features(100, 1).values
    assert "promise applies" in str(probe.drift(new))
    probe.model_.threshold = 0.8
    assert "promise" not in str(probe.drift(new))
    assert [each.name for each in probe.model_.promise.catches] == ["1"]


def test_a_catch_that_leaves_no_answers_is_named_as_the_cause():
    model = made_up.model(val=made_up.features(200, 2), catch={"cat": 0.99, "dog": 0.99})
    assert model.promise.as_caution().code == "all_referred"


@pytest.mark.parametrize(
    ("signal", "unnoticed", "most"), [(2.0, 100, 0.08), (2.0, 0, 0.025), (3.0, 100, 0.025)]
)
def test_only_a_weak_model_that_overlooks_damage_gives_up_many_answers(
    signal, unnoticed, most, tmp_path
):
    model = rehearsed_model(signal=signal, unnoticed=unnoticed)
    rows, probabilities = model.held_out, probabilities_of(model.held_out.logits)
    outcomes = Outcomes(rows.labels, rows.groups, probabilities.argmax(1), probabilities.max(1))
    familiar = rows.unfamiliarity <= model.rules.unfamiliar_above
    alone = fit_promise(outcomes, CLASSES, Policy(), passing=familiar)
    assert most / 3 < (alone.answered - model.promise.answered) / 800 <= most
    assert np.median(rows.change) <= model.rules.changed_above
    new = images(300, 6, signal=signal)
    loaded = frozencal.load_model(model.save(tmp_path))
    renewed = loaded.recalibrate(features=new.values, labels=new.examples.labels)
    assert renewed.rules.unnoticed_damage == pytest.approx(unnoticed / 600, abs=0.05)


def held_out_rows(*rows):
    """Each is a label, the answer, its confidence, the unfamiliarity and the change."""
    labels, answers, confidence, *distances = map(np.array, zip(*rows, strict=True))
    is_answer = answers[:, None] == np.arange(3)
    probabilities = np.where(is_answer, confidence[:, None], (1 - confidence[:, None]) / 2)
    return HeldOut(np.log(probabilities), labels, np.arange(len(rows)), *distances)


def test_copies_that_the_flag_stops_do_not_count():
    copies = held_out_rows(*[(0, 0, 0.95, 0, 9)] * 60, *[(1, 0, 0.99, 1.9, 9)] * 20)

    def needed(**policy):
        rules = fit_rules(rehearsed_model().held_out, CLASSES, Policy(**policy), rehearsed=copies)
        return rules.changed_thresholds[0]

    assert needed() == pytest.approx(0.85)
    assert needed(unfamiliar_rate=None) == pytest.approx(0.99)


def test_all_copies_count_again_once_the_flag_has_another_reference():
    model, new = rehearsed_model(), images(300, 6)
    for calibrator, is_kept in {"keep": True, None: False}.items():
        renewed = model.recalibrate(
            features=new.values, labels=new.examples.labels, calibrator=calibrator
        )
        before, after = (calibrated_copies(m.rehearsed, None, None) for m in (model, renewed))
        assert before.unfamiliarity.all()
        np.testing.assert_array_equal(after.unfamiliarity, before.unfamiliarity * is_kept)
        np.testing.assert_array_equal(after.logits, before.logits)


def test_a_copy_is_not_familiar_through_its_own_original():
    pool, model = images(200, 1), made_up.model()
    pool = replace(pool, examples=replace(pool.examples, folds=np.arange(200) % 5))
    rows = np.arange(100, 200)
    renumbered = replace(pool.examples.take(rows), groups=np.arange(100))
    copies = replace(pool, values=pool.values[rows].copy(), examples=renumbered)
    copies.values[:, WIDTH] += 30
    parts = model.head, None, pool, pool, np.arange(200), model.head.logits(pool.values)
    model = fit_model(*parts, Policy(), _held_out_copies(copies, pool, [model.head]))
    kept = calibrated_copies(model.rehearsed, None, None)
    np.testing.assert_allclose(kept.unfamiliarity, model.held_out.unfamiliarity[rows], atol=1e-6)
    few_shots = replace(pool, examples=pool.examples.take(np.arange(150)))
    assert len(_held_out_copies(copies, few_shots, [model.head])[1]) == 100


def test_the_threshold_does_not_rise_because_another_rule_took_the_unsure_rows():
    sure = [(row % 3, row % 3, 0.999, 0, row / 300) for row in range(300)]
    rows, copies = held_out_rows(*sure, (0, 0, 0.7, 0, 2)), held_out_rows(*sure)
    rules = fit_rules(rows, CLASSES, Policy(), rehearsed=copies)
    assert rules.promise.answered == 300
    assert rules.promise.threshold == pytest.approx(0.9)


def rules_for(between, kept=None, target=0.05):
    """Of 300 right rows, `between` lie as near to a second class. Copies are right at 0.5."""
    rows = held_out_rows(*[(0, 0, 0.999, (1 + row) / 1000, row) for row in range(300)])
    rows = replace(rows, rival=np.where(np.arange(300) < between, rows.unfamiliarity, 0.9))
    copies = held_out_rows(*[(0, 0, 0.999, 0.5, 900)] * 50, *[(1, 0, 0.5, 0.8, 900)] * 50)
    return fit_rules(rows, CLASSES, Policy(target), rehearsed=copies, kept=kept)


def test_only_classes_that_lie_far_apart_flag_images_between_them():
    """The plain flag takes 5 of the rows."""
    apart, close = rules_for(5), rules_for(6)
    assert (apart.unfamiliar_if_sure, apart.rival_ratio) == (0.5, 1.08)
    assert (close.unfamiliar_if_sure, close.rival_ratio) == (None, None)
    assert apart.unfamiliar_above == close.unfamiliar_above < 0.3
    assert apart.promise.threshold == close.promise.threshold == 0.9
    assert rules_for(30, kept=apart).rival_ratio == 1.08
    assert rules_for(5, kept=close).unfamiliar_if_sure is None


@pytest.mark.parametrize(
    ("confidence", "distance", "rival", "is_flagged"),
    [(0.94, 0.4, 1, True), (0.96, 0.4, 1, False), (0.96, 0.6, 1, True), (0.94, 0.2, 1, False),
     (1, 0.2, 0.215, True), (1, 0.2, 0.217, False), (1, 0, 0, False)],
)  # fmt: skip
def test_the_flag_between_classes_holds_whatever_the_threshold(
    confidence, distance, rival, is_flagged
):
    rules = with_threshold(rules_for(0), 0.5, 0.05)
    row = np.array([[confidence, 1 - confidence, 0]]), *np.array([[distance], [0], [rival]])
    found = decide(rules, *row)
    assert found.abstain.tolist() == found.unfamiliar.tolist() == [is_flagged]


def test_the_rival_is_the_nearest_row_of_a_second_class():
    random = np.random.default_rng(0)
    rows, labels = unit_length(random.normal(size=(60, 5))), random.integers(3, size=60)
    groups, distances = np.arange(60) // 2, 1 - rows @ rows.T
    distances[groups[:, None] == groups] = 2
    by_class = np.sort([distances[:, labels == label].min(axis=1) for label in range(3)], axis=0)
    found = rival_distance(rows, rows, labels, (groups, groups))
    np.testing.assert_allclose(found, by_class[1], atol=1e-6)


@pytest.mark.filterwarnings("ignore:Validation has no error")
@pytest.mark.parametrize("calibrator", [None, "keep"])
def test_the_flag_between_classes_lasts_through_saving_and_recalibrating(calibrator, tmp_path):
    model, new = rehearsed_model(signal=9.0), images(300, 6, signal=9.0)
    model = frozencal.load_model(model.save(tmp_path)).recalibrate(
        features=new.values, labels=new.examples.labels, calibrator=calibrator
    )
    # Half way between a training image and the nearest one of another class.
    ends, labels = model.reference, model.reference_labels
    assert (ends[:, :3].argmax(axis=1) == labels).all()
    rivals = np.where(labels[:, None] != labels, ends @ ends.T, -1).argmax(axis=1)
    halves = np.hstack([9 * (ends + ends[rivals]), np.full((len(ends), 8), 5)])
    model.rules = replace(model.rules, unfamiliar_above=2.0)
    assert model.predict(features=halves)["unfamiliar"].mean() > 0.4
    assert not model.predict(features=images(300, 7, signal=9.0).values)["unfamiliar"].any()


@pytest.mark.parametrize("normalize", [False, True])
def test_onnx_excuses_sure_answers_and_holds_back_changed_ones_as_python_does(normalize, tmp_path):
    model = rehearsed_model()
    # Without a backbone the file takes the head's columns, so the head gets the middle ones too.
    model.head = replace(model.head, weight=np.pad(model.head.weight, [(0, 0), (0, 8)]))
    layout = replace(model.about.features, width=WIDTH + 8, normalize=normalize)
    model.about = replace(model.about, features=layout)
    raw = np.vstack([images(300, 4).values, images(300, 5, damaged=True).values])
    rows = layout.prepare(raw)
    # The axis decides for some rows, and the distance for others.
    model.damage_axis = np.append(0, np.eye(WIDTH + 8)[0] * np.median(model.change(rows)) * 9)
    found, change = model.decisions(rows), model.change(rows)
    narrow, wide = np.quantile(found.unfamiliarity, [0.5, 0.9]).tolist()
    low, high = np.quantile(found.confidence, [0.1, 0.5]).tolist()
    model.rules = replace(
        with_threshold(model.rules, low, 0.05), unfamiliar_above=narrow, unfamiliar_if_sure=wide,
        rival_ratio=1.08, changed_above=float(np.median(change)), changed_thresholds=(high,) * 3,
    )  # fmt: skip
    model.export_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    [reason], expected = session.run(["reason"], {"features": raw}), model.decisions(rows)
    assert 0.1 < expected.unfamiliar.mean() < 0.6
    assert REASONS.index("changed image") in reason
    np.testing.assert_array_equal(reason, expected.reason)


def test_a_laxer_target_never_answers_fewer():
    for between in (2, 30):
        answered = [rules_for(between, target=t).promise.answered for t in (0.02, 0.05, 0.2, 0.5)]
        assert answered == sorted(answered)


def test_even_odds_hold_where_only_the_rule_for_changed_images_lets_a_threshold_pass():
    sure = [(0, 0, 0.999, 0.1, row / 300) for row in range(300)]
    copies = held_out_rows(*[(0, 0, 0.999, 0.1, 2)] * 60, *[(1, 0, 0.9995, 0.1, 2)] * 5)
    first = fit_rules(held_out_rows(*sure), CLASSES, Policy(), rehearsed=copies)
    fresh = [(0, 0, 0.99, 0.1, 0)] * 100 + [(0, 0, 0.4, 0.1, 0)] * 9 + [(1, 0, 0.995, 0.1, 2)] * 15
    rules = fit_rules(held_out_rows(*fresh), CLASSES, Policy(), rehearsed=copies, kept=first)
    assert rules.promise.threshold == 0.5


def test_rows_without_a_mistake_do_not_choose_the_most_overconfident_candidate():
    rows, sharpest = np.arange(350), np.full(350, 1e-5)
    assert default_unless_beaten(np.array([sharpest + 0.003, sharpest]), 0, rows, 0.05) == 0
    assert default_unless_beaten(np.array([sharpest + 0.03, sharpest]), 0, rows, 0.05) == 1


@pytest.mark.parametrize("rehearses", [True, False])
@pytest.mark.parametrize(("target", "threshold"), [(0.01, 0.5), (0.05, 0.5), (0.2, 0.4)])
def test_only_a_lax_target_allows_answers_that_are_more_likely_wrong(rehearses, target, threshold):
    rows = [(0, 0, 0.4 if row < 30 else 0.999, 0, row) for row in range(600)]
    copies = held_out_rows(*[(0, 0, 0.999, 0, 900)] * 50) if rehearses else None
    rules = fit_rules(held_out_rows(*rows), CLASSES, Policy(target), rehearsed=copies)
    assert rules.promise.threshold == pytest.approx(threshold)


@pytest.mark.parametrize(("mistaken_at", "least"), [(0.6, 0.85), (0.88, 0.88), (0.99, 0.9)])
def test_a_class_whose_few_copies_were_right_learns_from_the_others(mistaken_at, least):
    copies = held_out_rows(*[(0, 0, 0.7, 0, 9)] * 5, *[(2, 1, mistaken_at, 0, 9)] * 30)
    rules = fit_rules(rehearsed_model().held_out, CLASSES, Policy(), rehearsed=copies)
    assert rules.changed_thresholds[0] == pytest.approx(least)


def test_a_flag_cannot_be_added_without_a_new_calibration():
    model, new = made_up.model(unfamiliar_rate=None), made_up.features(300, 6)
    given = {"features": new.values, "labels": new.examples.labels, "unfamiliar_rate": 0.02}
    with pytest.raises(frozencal.InputError, match="no unfamiliar flag"):
        model.recalibrate(**given, calibrator="keep")
    assert model.recalibrate(**given).rules.unfamiliar_above > 0


def test_the_threshold_never_falls_to_a_level_that_failed():
    correct = np.arange(300) < 200
    outcomes = Outcomes(
        1 - correct, np.arange(300), np.zeros(300, int), np.where(correct, 0.99, 0.8)
    )
    promise = fit_promise(outcomes, CLASSES, Policy(), least=0.6)
    assert (promise.answered, promise.wrong) == (200, 0)


def test_only_the_class_that_damage_is_taken_for_needs_more_confidence():
    copies = [(0, 0, 0.95)] * 60 + [(1, 1, 0.9999)] * 5 + [(2, 1, 0.6), (2, 1, 0.99), (2, 1, 0.999)]
    rehearsed = held_out_rows(*[(*copy, 0, 9) for copy in copies])
    rules = fit_rules(rehearsed_model().held_out, CLASSES, Policy(), rehearsed=rehearsed)
    # The third class was never answered, so it takes what all the copies needed together.
    np.testing.assert_allclose(rules.changed_thresholds, [0.85, 0.999, 0.85])
    surest_mistake = probabilities_of(rehearsed.logits)[-1]
    probabilities = np.array([[0.99, 0.01, 0], [0.01, 0.99, 0], surest_mistake, [0, 1.0, 0]])
    changed, ordinary = (decide(rules, probabilities, change=np.full(4, each)) for each in (9, 0))
    assert changed.abstain.tolist() == [False, True, True, False]
    assert not ordinary.abstain.any()


@pytest.mark.parametrize(
    ("change", "needed"), [(3, 1 - 0.01**0.25), (4, 0.9), (6, 0.99), (60, 0.99)]
)
def test_the_confidence_that_is_needed_rises_with_the_change(change, needed):
    rules = with_threshold(rules_for(2), 0.4, 0.05)
    rules = replace(rules, changed_from=2, changed_above=6, changed_thresholds=(0.99,) * 3)
    probabilities = np.array([[each, 1 - each, 0] for each in (needed - 1e-3, needed + 1e-3, 1)])
    assert decide(rules, probabilities, change=np.full(3, change)).abstain.tolist() == [1, 0, 0]
    assert not decide(rules, probabilities, change=np.full(3, 1)).abstain.any()


def test_a_new_calibrator_moves_the_stricter_thresholds_with_the_confidences():
    model, rows = rehearsed_model(signal=3.0), images(600, 7, signal=1.5)
    new = model.recalibrate(features=rows.values, labels=rows.examples.labels)
    assert new.calibrator.temperature > 1.5 * model.calibrator.temperature
    assert 0.85 <= new.promise.changed_threshold < model.promise.changed_threshold - 0.02


def test_a_class_floor_and_the_flag_between_classes_work_together():
    model, rows = rehearsed_model(signal=9.0), images(300, 7, signal=9.0).values
    model = model.recalibrate(class_shares=[1, 1, 1], catch={"dog": 0.9})
    assert model.rules.class_floors
    assert model.rules.rival_ratio
    assert model.predict(features=rows)["abstain"].mean() < 0.05


@pytest.mark.parametrize("target", [0.3, 0.5, 0.6, 1])
def test_a_lax_target_gives_a_threshold_that_can_be_saved(target):
    assert rules_for(30, target=target).promise.threshold == pytest.approx(max(0, 1 - 2 * target))


@pytest.mark.parametrize("calibrator", [None, "keep"])
def test_recalibrating_without_middle_features_is_refused(calibrator):
    rows = images(300, 6)
    with pytest.raises(frozencal.InputError, match="lack the middle ones"):
        rehearsed_model().recalibrate(
            features=rows.values[:, :WIDTH], labels=rows.examples.labels, calibrator=calibrator
        )


def test_a_class_that_a_copy_was_all_but_certain_of_is_held_back_in_float32_too():
    copies = held_out_rows(*[(1, 0, 1 - 1e-9, 0, 9)] * 5)
    rules = fit_rules(rehearsed_model().held_out, CLASSES, Policy(), rehearsed=copies)
    found = decide(rules, torch.eye(3)[:1], change=torch.tensor([9.0]), xp=torch)
    assert found.abstain.all()


@pytest.mark.parametrize("spoilt", [{"changed_above": None}, {"changed_from": 1e9}])
def test_a_card_whose_limits_of_change_make_no_sense_is_refused(spoilt, tmp_path):
    model = rehearsed_model()
    model.rules = replace(model.rules, **spoilt)
    with pytest.raises(frozencal.InputError, match="rules for changed images"):
        frozencal.load_model(model.save(tmp_path))


def test_a_large_group_among_right_answers_does_not_end_the_search_for_a_threshold():
    """The rows are worth 45 images, then fewer, and in the end 58."""
    groups = np.concatenate([np.arange(45), np.full(8, 45), np.arange(46, 86)])
    outcomes = Outcomes(0 * groups, groups, 0 * groups, np.linspace(1, 0.6, len(groups)))
    assert fit_promise(outcomes, CLASSES, Policy()).answered == len(groups)
