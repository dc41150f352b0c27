"""Related rows behind the doors of the library: the estimator, evaluate and recalibrate."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold

import frozencal
from frozencal import CalibratedProbe
from frozencal.errors import InputError
from frozencal.findings import FindingWarning
from tests.related import cases

pytestmark = pytest.mark.filterwarnings("ignore::frozencal.findings.FindingWarning")


def drawn(rows, seed):
    random, labels = np.random.default_rng(seed), np.arange(rows) % 2
    values = random.normal(size=(rows, 64))
    values[:, 0] += 2.5 * labels
    return values, labels


def noisy(values):
    return values + 0.02 * np.random.default_rng(0).normal(size=values.shape)


def said(code, function, *arguments, **keywords):
    """What the function returns, and the fields of its warning."""
    with pytest.warns(FindingWarning) as caught:
        result = function(*arguments, **keywords)
    findings = [each.message.finding for each in caught if each.category is FindingWarning]
    return result, {each.code: each.fields for each in findings}[code]


X, Y = drawn(300, seed=0)


@pytest.fixture(scope="module")
def model():
    return CalibratedProbe(methods="lda").fit(X, Y).model_


@pytest.mark.parametrize("cv", [5, KFold(5, shuffle=True, random_state=0)])
def test_the_estimator_counts_noisy_copies_as_one(cv):
    rows = np.r_[:300, np.arange(100).repeat(4)]
    probe = CalibratedProbe(methods="lda", cv=cv)
    _, fields = said("relatives_count_as_one", probe.fit, noisy(X[rows]), Y[rows])
    assert fields == pytest.approx({"rows": 500, "groups": 100}, abs=4)
    assert 297 <= probe.promise_.groups <= 300
    assert probe.candidates_["accuracy"].max() < probe.score(*drawn(2000, seed=1)) + 0.05
    assert probe.set_params(find_relatives=False).fit(X[rows], Y[rows]).promise_.groups == 700


def test_a_grid_search_that_keeps_the_groups_to_itself_promises_nothing_without_signal():
    values, labels, patients = cases([10] * 40, np.random.default_rng(0), noise=0.3)
    search = GridSearchCV(CalibratedProbe(methods="lda"), {"cv": [5]}, cv=GroupKFold(3))
    promise = search.fit(values, labels, groups=patients).best_estimator_.promise_
    assert (promise.threshold, promise.groups) == (None, 40)


@pytest.mark.parametrize("change", [np.copy, noisy])
def test_twenty_rows_five_times_each_guarantee_nothing(model, change):
    values, labels = (each.repeat(5, axis=0) for each in drawn(20, seed=2))
    promise = model.recalibrate(features=change(values), labels=labels, calibrator="keep").promise
    assert (promise.threshold, promise.images, promise.groups) == (None, 100, 20)


@pytest.mark.parametrize("change", [np.copy, noisy])
@pytest.mark.parametrize("door", ["evaluate", "recalibrate"])
def test_training_rows_and_their_relatives_stop_a_model(model, door, change):
    with pytest.raises(
        InputError, match=r"fitted on (29.|300) of these 300 .* find_relatives=False"
    ):
        getattr(model, door)(features=change(X), labels=Y)


def test_training_rows_among_new_ones_count_in_no_score_or_promise(model):
    values, labels = drawn(200, seed=3)
    mixed = {
        "features": np.vstack([X[:50], noisy(X[50:100]), values]),
        "labels": [*Y[:100], *labels],
    }
    found, fields = said("seen_rows_not_counted", model.evaluate, **mixed)
    assert 100 <= fields["seen"] <= 103
    assert found.assessment.images == 300 - fields["seen"]
    fresh = model.evaluate(features=values, labels=labels)
    assert found["accuracy"] == pytest.approx(fresh["accuracy"], abs=0.01)
    promise = model.recalibrate(**mixed, calibrator="keep").promise
    assert (promise.images, promise.evidence) == (found.assessment.images, "fresh")


def test_a_model_that_remembers_only_some_training_rows_stops_at_those():
    values, labels = drawn(5000, seed=4)
    large = CalibratedProbe(methods="lda").fit(values, labels).model_
    with pytest.raises(InputError, match="remembers only some"):
        replace(large, learnt_from=None).recalibrate(features=values[:500], labels=labels[:500])
    assert large.evaluate(features=X, labels=Y).assessment.images == 300


def test_repeated_predictions_count_as_one(model):
    values, labels = (each.repeat(5, axis=0) for each in drawn(40, seed=5))
    given = {"labels": labels, "logits": model.logits(values)}
    assert frozencal.evaluate(**given).promise.groups == 40
    assert frozencal.evaluate(**given, find_relatives=False).promise.groups == 200
