"""One answer for a case of several images."""

import json
import warnings
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

import frozencal
from frozencal.model.building import fit_model
from frozencal.model.cases import Cases, as_cases, fit_pooling
from frozencal.model.rehearsal import calibrated_copies
from frozencal.model.rules import Policy, probabilities_of
from tests.unit.model import made_up
from tests.unit.model.test_folder import edit_card


def cases(count, sizes=(1, 4), overlap=0.3, seed=0, signal=1.5, shares=None):
    """Shuffled rows whose noise is in part their case's. One row is as in `made_up.features`."""
    random = np.random.default_rng([seed, 1])  # not the stream of the labels
    base = made_up.features(count, seed, signal, shares)
    of_row = random.permutation(
        np.arange(count).repeat(random.integers(*sizes, count, endpoint=True))
    )
    means = signal * np.eye(3, made_up.WIDTH)[base.examples.labels] + 8 * np.eye(made_up.WIDTH)[-1]
    own = random.normal(size=(len(of_row), made_up.WIDTH)) * np.sqrt(1 - overlap)
    values = (means + np.sqrt(overlap) * (base.values - means))[of_row] + own
    examples = as_cases(base.examples.take(of_row), [f"c{case}" for case in of_row])
    return replace(base, values=values.astype(np.float32), examples=examples)


def model_of(val, **policy):
    return made_up.model(val=val, signal=1.5, answer_for="group", **policy)


def given(rows):
    return {"features": rows.values, "groups": rows.examples.cases}


def evaluated(model, rows):
    return model.evaluate(labels=rows.examples.labels, find_relatives=False, **given(rows))


@pytest.fixture(scope="module")
def model():
    return model_of(cases(600))


@pytest.mark.parametrize("overlap", [0.05, 0.4, 0.9])
def test_confidence_is_calibrated_at_sizes_that_no_labelled_case_had(overlap):
    model = model_of(cases(1500, (6, 6), overlap))
    assert model.pooling.overlap == pytest.approx(overlap, abs=0.1)
    for size in (1, 2, 3, 6):
        assert evaluated(model, cases(2000, (size, size), overlap, seed=9))["ece"] < 0.035


def test_class_shares_count_once_however_many_images_there_are():
    shares, random = np.array([0.9, 0.1]), np.random.default_rng(0)
    labels = random.choice(2, 1500, p=shares).repeat(4)
    evidence = random.normal(labels - 0.5)  # its own log likelihood ratio
    logits = np.log(shares) + np.outer(evidence, [0, 1])
    grouped = Cases(np.arange(1500).repeat(4))
    found = probabilities_of(fit_pooling(logits, labels, grouped).logits(logits, grouped))
    exact = probabilities_of(np.log(shares) + np.outer(evidence.reshape(-1, 4).sum(1), [0, 1]))
    assert np.abs(found - exact).mean() < 0.01


def test_a_class_with_more_images_a_case_is_no_likelier_for_that():
    of_row = np.arange(200).repeat([1, 9] * 100)
    logits, grouped = np.log([[0.1, 0.9]] * 1000), Cases(of_row)  # the images say nothing
    found = probabilities_of(fit_pooling(logits, of_row % 2, grouped).logits(logits, grouped))
    np.testing.assert_allclose(found, 0.5, atol=0.02)


def test_copies_and_untested_numbers_of_images_make_a_case_no_surer(model):
    row = made_up.features(1, 5, 1.5).values
    near = row + np.linspace(-0.05, 0.05, 40)[:, None] * np.eye(made_up.WIDTH)[0]

    def confidence(rows):
        return model.predict(features=rows, groups=["a"] * len(rows))["confidence"].item()

    assert confidence(row.repeat(4, axis=0)) == pytest.approx(confidence(row))
    assert confidence(near) == pytest.approx(confidence(near[::13]), abs=1e-4)
    assert confidence(near) > confidence(row) + 0.01


def test_the_promise_and_the_assessment_count_cases(model):
    new = cases(2000, seed=3)
    found = evaluated(model, new)
    assert (model.promise.images, found.assessment.images, found["examples"]) == (600, 2000, 2000)
    assert found.assessment.error < 0.05
    assert found.assessment.set_coverage > 0.88
    alone = made_up.model(val=cases(600), signal=1.5).predict(features=new.values)
    assert found.assessment.share_answered > 1.5 * (~alone["abstain"]).mean()
    assert "of 2,000 cases" in str(found)
    assert "on cases like the 600 labelled cases that" in str(found)
    assert "abstains on every case: 12 labelled cases" in str(model_of(cases(12)).promise)


def test_a_case_gets_one_row_whatever_the_order_and_the_other_cases(model):
    new = cases(30, seed=4)
    names = np.array(new.examples.cases)
    table = model.predict(**given(new))
    assert list(table["group"]) == list(dict.fromkeys(names))
    for row in table.itertuples():
        own = new.values[names == row.group][::-1]
        [alone] = model.predict(features=own, groups=[7] * len(own)).itertuples()
        assert (alone.group, alone.images, alone.reason) == (7, row.images, row.reason)
        assert alone.confidence == pytest.approx(row.confidence)
    np.testing.assert_allclose(model.predict_proba(**given(new)).max(1), table["confidence"])
    assert model.predict(features=new.values[:0], groups=[]).empty


def test_cases_smaller_than_those_tested_keep_every_target():
    shares = [0.45, 0.45, 0.1]
    val, new = cases(900, (8, 8), 0.05, shares=shares), cases(3000, (1, 1), seed=2, shares=shares)
    model = model_of(val, catch={"eel": 0.9})
    found = evaluated(model, new).assessment
    assert found.answered > 50
    assert found.error < 0.05
    assert found.set_coverage > 0.9
    assert found.catches[0].lost < 0.1 * found.catches[0].images
    assert "few images" in set(model.predict(**given(new))["reason"])
    unguarded = replace(model, pooling=replace(model.pooling, fewest_images=1))
    without = evaluated(unguarded, new).assessment
    assert without.error > found.error
    assert without.set_coverage < 0.8


def test_drift_is_judged_by_case(model):
    same = model.drift(**given(cases(200, seed=6)))
    assert not same.drifted
    assert "these 200 cases" in str(same)
    assert "confidence" in model.drift(**given(cases(600, (1, 1), seed=6))).signs


def test_rehearsal_is_by_case():
    val, damaged, plain = cases(300), cases(100, seed=1), made_up.model(signal=1.5)
    damaged.values[:, 10] += 30
    parts = plain.head, plain.calibrator, None, val, np.arange(len(val.values))
    rehearsal = damaged, plain.head_logits(damaged.values)
    model = fit_model(*parts, plain.logits(val.values), Policy(answer_for="group"), rehearsal)
    expected = model.predict_proba(**given(damaged)).max(axis=1)
    found = calibrated_copies(model.rehearsed, model.calibrator, model.pooling)
    np.testing.assert_allclose(probabilities_of(found.logits).max(axis=1), expected, atol=1e-5)


def test_groups_must_come_just_where_the_model_answers_for_them(model):
    new = cases(40, seed=1)
    values, labels = new.values, new.examples.labels
    for call in (model.predict, model.drift):
        with pytest.raises(frozencal.InputError, match=r"have no groups.*groups= in Python"):
            call(features=values)
    for groups in (None, [""] * len(labels)):
        with pytest.raises(frozencal.InputError, match="have no groups"):
            model.evaluate(features=values, labels=labels, groups=groups)
    with pytest.raises(frozencal.InputError, match=r'several: "a" \(cat, dog, eel\)'):
        model.recalibrate(features=values, labels=labels, groups=["a"] * len(labels))
    with pytest.raises(frozencal.InputError, match="answers for each image"):
        made_up.model().predict(**given(new))
    with pytest.raises(frozencal.InputError, match="have no groups"):
        frozencal.CalibratedProbe(answer_for="group").fit(values, labels)
    with pytest.raises(frozencal.InputError, match='"image" or "group"'):
        frozencal.CalibratedProbe(answer_for="case").fit(values, labels)


def test_relatives_join_cases_into_one_unit_and_leave_each_its_own_answer():
    rows = cases(100, signal=3)
    groups = np.array([int(name[1:]) for name in rows.examples.cases])
    again = groups < 10  # ten listings that were posted twice
    values = np.concatenate([rows.values, rows.values[again]])
    labels = np.concatenate([rows.examples.labels, rows.examples.labels[again]])
    groups = np.concatenate([groups, 100 + groups[again]])
    with warnings.catch_warnings(action="ignore"):
        probe = frozencal.CalibratedProbe(answer_for="group", methods=["lda"])
        probe.fit(values, labels, groups)
    assert (probe.promise_.images, probe.promise_.groups) == (110, 100)
    table = probe.decide(values, groups=groups).set_index("group")
    assert sorted(table.index) == list(range(110))
    assert (table["label"][groups] == labels).mean() > 0.95
    assert len(probe.predict(values)) == len(values)


def test_recalibrating_refits_for_cases_and_changes_what_is_answered_for(model):
    new = cases(400, (2, 3), overlap=0.9, seed=8)
    rows = given(new) | {"labels": new.examples.labels, "find_relatives": False}
    refitted = made_up.model(signal=1.5).recalibrate(answer_for="group", **rows)
    assert refitted.promise.images == 400
    assert refitted.pooling.overlap > 0.7
    retested = model.recalibrate(calibrator="keep", **rows)
    assert (retested.promise.images, retested.promise.guaranteed) == (400, True)
    assert retested.pooling == replace(model.pooling, fewest_images=2)
    of_images = model.recalibrate(answer_for="image", **rows)
    assert (
        len(of_images.predict(features=new.values)) == of_images.promise.images == len(new.values)
    )
    with pytest.raises(frozencal.InputError, match="needs a new calibrator"):
        model.recalibrate(answer_for="image", calibrator="keep", **rows)
    batch = cases(500, seed=5, shares=[0.7, 0.2, 0.1])
    shifted = model.recalibrate(class_shares="estimate", **given(batch))
    assert shifted.shift.shares == pytest.approx([0.7, 0.2, 0.1], abs=0.06)


def test_a_saved_model_and_its_onnx_file_give_the_same_answers(tmp_path):
    model = model_of(cases(600, (3, 5)), catch={"eel": 0.9}).recalibrate(class_shares=[2, 1, 1])
    new = cases(150, (1, 8), seed=7)
    values = np.concatenate([new.values, new.values[:40], -new.values[:1]])
    groups = np.array([int(name[1:]) for name in new.examples.cases])
    groups = np.concatenate([groups, groups[:40], [-5]])
    grouped = Cases.named(groups, len(groups))
    expected = model.decisions(values, grouped).arrays()

    frozencal.load_model(model.save(tmp_path / "model")).export_onnx(tmp_path / "model.onnx")

    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    found = session.run(list(expected), {"features": values, "groups": groups})
    for name, each in zip(expected, found, strict=True):
        np.testing.assert_allclose(each, expected[name][grouped.of_row], atol=1e-4, err_msg=name)
    reasons = json.loads(session.get_modelmeta().custom_metadata_map["reasons"])
    assert {"", "few images", "unfamiliar"} <= {reasons[each] for each in expected["reason"]}


@pytest.mark.parametrize(
    "edit",
    [
        lambda card: card.pop("pooling"),
        lambda card: card["pooling"].update(overlap=-1.0),
        lambda card: card["pooling"]["prior"].pop(),
    ],
)
def test_a_card_whose_pooling_is_wrong_is_refused(model, tmp_path, edit):
    edit_card(model.save(tmp_path), edit)
    with pytest.raises(frozencal.InputError, match="pooling"):
        frozencal.load_model(tmp_path)
