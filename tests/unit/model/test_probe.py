import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, KFold, LeaveOneGroupOut, ShuffleSplit
from sklearn.utils.estimator_checks import parametrize_with_checks

import frozencal
from frozencal import CalibratedProbe, InputError
from frozencal.model.estimator import make_pool
from tests.unit.model import made_up

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def sample(seed=0, rows=150, width=6, gap=2.0, shares=(0.4, 0.3, 0.3)):
    rng = np.random.default_rng(seed)
    labels = rng.choice(len(shares), rows, p=shares)
    return rng.normal(size=(rows, width)) + gap * np.eye(len(shares), width)[labels], labels


X, Y = sample()


@pytest.fixture(scope="module")
def fitted():
    return CalibratedProbe(target_error=0.2).fit(X, Y)


@parametrize_with_checks([CalibratedProbe(cv=2)])
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, np.ndarray.tolist, lambda x: torch.tensor(x, requires_grad=True)]
)
def test_any_container_and_any_labels_give_the_same_model(fitted, convert):
    names = np.array(["ant", "bee", "cat"])
    probe = CalibratedProbe(target_error=0.2).fit(convert(X), pd.Series(names[Y]))
    np.testing.assert_allclose(probe.predict_proba(convert(X)), fitted.predict_proba(X), atol=1e-6)
    assert list(probe.predict(convert(X))) == list(names[fitted.predict(X)])


def test_a_saved_probe_answers_alike(fitted, tmp_path):
    new = np.vstack([sample(1)[0], -9 * X.mean(axis=0)])
    model = frozencal.load_model(fitted.save(tmp_path / "model"))
    np.testing.assert_allclose(model.predict_proba(features=new), fitted.predict_proba(new))
    ours, theirs = fitted.decide(new), model.predict(features=new)
    assert list(ours["label"].astype(str)) == list(theirs["label"])
    assert ours["abstain"].equals(theirs["abstain"])
    assert 0 < ours["abstain"].sum() < len(new)


def test_a_saved_probe_takes_a_frame_with_its_columns_in_another_order(tmp_path):
    frame = pd.DataFrame(X, columns=list("abcdef"))
    model = frozencal.load_model(CalibratedProbe().fit(frame, Y).save(tmp_path / "model"))
    assert model.predict(features=frame).equals(model.predict(features=X))
    turned = model.predict_proba(features=frame[frame.columns[::-1]])
    np.testing.assert_array_equal(turned, model.predict_proba(features=frame))


def test_groups_keep_copies_from_flattering_the_held_out_scores():
    values, labels = sample(rows=60, width=80, gap=0.5)
    copies = np.arange(60).repeat(4)
    values = values[copies] + 0.05 * np.random.default_rng(0).normal(size=(240, 80))
    leaky, grouped = (
        CalibratedProbe(find_relatives=False).fit(values, labels[copies], g) for g in (None, copies)
    )
    assert leaky.candidates_["accuracy"].max() > 0.95
    assert grouped.candidates_["accuracy"].max() < 0.6
    assert (grouped.promise_.threshold, grouped.promise_.groups) == (None, 60)


def test_equal_rows_share_a_fold():
    twice = np.arange(150).repeat(2)
    folds = make_pool(X[twice], Y[twice], np.arange(3), None, 5, 0).examples.folds
    assert list(folds[::2]) == list(folds[1::2])
    assert np.bincount(folds).tolist() == pytest.approx([60] * 5, abs=4)


def test_one_percent_positives_give_good_probabilities():
    (values, labels), (new, truth) = (sample(s, 3000, gap=2.3, shares=(0.99, 0.01)) for s in (0, 1))
    probabilities = CalibratedProbe().fit(values, labels).predict_proba(new)[:, 1]
    ranks = probabilities[truth == 1, None] > probabilities[truth == 0]
    assert ranks.mean() > 0.97
    assert probabilities.mean() == pytest.approx(0.01, abs=0.005)


def test_a_class_with_one_row_does_not_spoil_the_others(fitted):
    probe = CalibratedProbe().fit(np.vstack([X, np.full(6, -3)]), np.append(Y, 3))
    new, truth = sample(1, 1000)
    nll = [
        -np.log(each.predict_proba(new)[np.arange(1000), truth]).mean() for each in (probe, fitted)
    ]
    assert nll[0] < 1.15 * nll[1]


def test_a_class_within_one_group_is_named_and_does_not_blunt_the_model():
    (values, labels), (new, truth) = sample(gap=6), sample(1, gap=6)
    groups = np.where(labels == 2, -1, np.arange(150))
    with pytest.warns(UserWarning, match='cannot judge the class "2"'):
        probe = CalibratedProbe().fit(values, labels, groups)
    assert probe.predict_proba(new)[truth < 2].max(axis=1).mean() > 0.98


def test_one_narrow_error_does_not_make_the_model_overconfident():
    values, labels = make_classification(
        2045,
        10,
        n_informative=4,
        n_classes=3,
        n_clusters_per_class=1,
        class_sep=2,
        flip_y=0,
        random_state=2,
    )
    probe = CalibratedProbe().fit(values[:45], labels[:45])
    assert log_loss(labels[45:], probe.predict_proba(values[45:])) < 0.4


def test_every_one_of_many_folds_is_held_out():
    probe = CalibratedProbe(cv=LeaveOneGroupOut(), methods="lda", grids={"lda": {"shrinkage": 1}})
    assert probe.fit(X, Y, np.arange(150) % 45).promise_.images == 150


def test_zero_shot_weights_make_two_rows_a_class_useful():
    rng = np.random.default_rng(0)
    directions, labels = rng.normal(size=(10, 64)), np.arange(1020) % 10
    values = directions[labels] + 3 * rng.normal(size=(1020, 64))
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    alone, helped = (
        CalibratedProbe(zero_shot=weights)
        .fit(values[:20], labels[:20])
        .score(values[20:], labels[20:])
        for weights in (None, 3 * directions)
    )
    assert helped > alone + 0.2


def test_objectives_compete_beside_the_heads():
    probe = CalibratedProbe(methods=["focal", "lda"], grids={"focal": {"gamma": [2], "lr": [0.01]}})
    assert set(probe.fit(X, Y).candidates_.index) == {"focal_ts", "lda_ts"}


def test_labels_that_the_features_cannot_tell_give_a_warning():
    with pytest.warns(UserWarning, match="no better than the class frequencies"):
        CalibratedProbe().fit(np.tile(X[:50], (2, 1)), np.arange(100) // 50)


@pytest.mark.parametrize(
    ("settings", "groups", "message"),
    [
        ({"target_error": 5}, None, "For 5%, give 0.05"),
        ({"methods": ["logistik"]}, None, 'did you mean "logistic"'),
        ({"calibrators": ["platt"]}, None, 'no calibrator "platt"'),
        ({"conditioning": "whitened"}, None, 'did you mean "whiten"'),
        ({"zero_shot": np.ones((2, 6))}, None, r"shape \[3, 6\]"),
        ({"grids": {"lad": {}}}, None, 'did you mean "lda"'),
        ({"grids": {"lda": {"shrinkage": []}}}, None, "lda.shrinkage needs numbers"),
        ({"methods": []}, None, "one or more names"),
        ({"methods": "lda", "zero_shot": np.ones((3, 6))}, None, "uses zero_shot"),
        ({"cv": 1}, None, "at least 2 folds"),
        ({"cv": ShuffleSplit(2)}, None, "each row exactly once"),
        ({"cv": KFold(3)}, np.arange(150) % 10, "parts a group"),
        ({"cv": GroupKFold(3)}, [1, 2], r"shape \[150\]"),
        ({}, [None] + ["a"] * 149, "no value in row 0"),
        ({}, np.zeros(150), "at least two groups"),
    ],
)
def test_bad_input_is_refused_with_its_cause(settings, groups, message):
    with pytest.raises(InputError, match=message):
        CalibratedProbe(**settings).fit(X, Y, groups)


def test_scikit_learns_default_folds_are_stratified():
    rows = made_up.features(150, signal=6)
    order = np.argsort(rows.examples.labels, kind="stable")
    probe = frozencal.CalibratedProbe(cv=None).fit(rows.values[order], rows.examples.labels[order])
    assert probe.candidates_["accuracy"].min() > 0.95
