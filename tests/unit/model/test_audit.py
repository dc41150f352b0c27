import copy
from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss

from frozencal.model.audit import (
    GALLERY_SIZE,
    KINDS,
    audit_data,
    read_audit,
    whitened_points,
    write_audit,
)
from frozencal.model.rules import Policy, probabilities_of
from frozencal.neighbours import whiten
from tests.audited import Data, audit_of, draw_splits, fitted, ids_of, pairs_of


def blobs(rng, rows=600, classes=5, width=48, gap=0.8, folds=False):
    labels = np.arange(rows) % classes
    features = gap * rng.normal(size=(classes, width))[labels] + rng.normal(size=(rows, width))
    return Data(features, labels, draw_splits(rows, rng, folds))


def copied(data, twins, rng, split="test"):
    features = data.features[twins]
    return data.with_copies(twins, features + 0.3 * rng.normal(size=features.shape), split)


def rows_of(data, split):
    return np.flatnonzero(data.splits == split)


def test_few_wide_rows_lie_in_their_span_as_they_would_in_all_columns():
    features = (blobs(np.random.default_rng(0), rows=40, width=150).features + 2).astype("f4")
    features[1] = features[0]
    ours, plain = whitened_points(features.copy()), whiten(features.copy())
    assert ours.shape == (40, 40)
    np.testing.assert_allclose(ours @ ours.T, plain @ plain.T, atol=1e-4)


@pytest.mark.parametrize("folds", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_swaps_are_found_in_every_split_with_their_true_label(seed, folds):
    rng = np.random.default_rng(seed)
    clean = blobs(rng, folds=folds)
    data, swaps = clean.with_swaps(0.05, rng)
    doubts = audit_of(data).of_kind("label_doubt")
    found = [each for each in doubts if each.id in swaps]
    assert len(found) >= 0.85 * max(len(swaps), len(doubts))
    assert {each.split for each in found} == set(data.splits)
    for each in found:
        row = int(each.id)
        assert (each.label, each.other) == (
            f"class {data.labels[row]}",
            f"class {clean.labels[row]}",
        )


def test_the_held_out_predictions_decide_where_there_are_some():
    rng = np.random.default_rng(0)
    data, swaps = blobs(rng, folds=True).with_swaps(0.05, rng)
    model, *sets = fitted(data)
    training = set(sets[1].examples.ids)
    model.held_out = replace(model.held_out, logits=0 * model.held_out.logits)
    assert not ids_of(audit_data(model, *sets), "label_doubt") & training
    model.held_out = model.held_out.take(np.arange(100))
    doubted = ids_of(audit_data(model, *sets), "label_doubt")
    assert doubted & training == swaps & set(sets[1].examples.ids[100:])


def test_features_that_say_nothing_raise_no_doubts():
    assert len(audit_of(blobs(np.random.default_rng(0), gap=0)).of_kind("label_doubt")) == 0


@pytest.mark.parametrize(("split", "of"), [("test", "train"), ("test", "val"), ("val", "train")])
def test_copies_are_found_across_splits(split, of):
    rng = np.random.default_rng(0)
    data = blobs(rng)
    data, planted = copied(data, rows_of(data, of)[:10], rng, split)
    audit = audit_of(data)
    assert pairs_of(audit) == planted
    assert {(each.split, each.other_split) for each in audit.of_kind("near_copy")} == {(split, of)}
    assert (audit.test_without_copies is None) == (split == "val")
    assert set(audit.leaked) == {image for image, _ in planted if split == "test"}


@pytest.mark.parametrize("split", ["train", "test"])
def test_copies_within_a_split_are_no_leak(split):
    rng = np.random.default_rng(0)
    data = blobs(rng, folds=True)
    assert not pairs_of(audit_of(copied(data, rows_of(data, split)[:10], rng, split)[0]))


def test_a_set_made_of_augmented_copies_is_seen_through():
    rng = np.random.default_rng(0)
    data = blobs(rng, rows=150)
    data = replace(data, splits=np.full(150, "train"))
    for split in ("train", "train", "test"):
        data, planted = copied(data, np.arange(150), rng, split)
    audit = audit_of(data)
    assert ids_of(audit, "near_copy") == {image for image, _ in planted}
    assert audit.test_without_copies is None


@pytest.mark.parametrize(
    "shape",
    [{"width": 1}, {"width": 2}, {"width": 3}, {"width": 8}, {"classes": 75, "gap": 4}],
    ids=str,
)
def test_images_that_are_close_by_nature_are_not_copies(shape):
    data = blobs(np.random.default_rng(0), **shape)
    data = replace(data, splits=np.repeat(["train", "train", "val", "test"], 150))
    assert len(pairs_of(audit_of(data))) <= 3


def test_the_pixels_of_digits_do_not_flood_the_list():
    pixels, labels = load_digits(return_X_y=True)
    audit = audit_of(Data(pixels, labels, draw_splits(len(labels), np.random.default_rng(0))))
    assert len(pairs_of(audit)) <= 10
    assert len(audit.findings) <= 0.05 * len(labels)


def test_the_scores_without_copies_are_those_of_the_other_test_images():
    rng = np.random.default_rng(0)
    clean = blobs(rng, gap=0.3)
    data, _ = copied(clean, rows_of(clean, "train")[:40], rng)
    audit, model, test = audit_of(data), fitted(data)[0], clean.split("test")
    decisions, labels = model.decisions(test.values), test.examples.labels
    correct, scores = decisions.predicted == labels, audit.test_without_copies
    assert (audit.test.images, scores.images) == (len(labels) + 40, len(labels))
    assert audit.test.accuracy > scores.accuracy == correct.mean()
    assert scores.nll == pytest.approx(
        log_loss(labels, probabilities_of(model.logits(test.values)))
    )
    assert scores.answered == (~decisions.abstain).sum()
    assert scores.wrong_answers == (~decisions.abstain & ~correct).sum()


@pytest.mark.parametrize("folds", [False, True])
def test_strangers_lead_the_unfamiliar_images_of_any_split(folds):
    rng = np.random.default_rng(0)
    data = blobs(rng, gap=2, folds=folds)
    strangers = [rows_of(data, split)[0] for split in np.unique(data.splits)]
    data.features[strangers] = rng.normal(size=(len(strangers), 48))
    listed = audit_of(data).of_kind("unfamiliar")
    assert {each.id for each in listed[: len(strangers)]} == set(map(str, strangers))
    assert len(listed) < 0.05 * len(data.labels)
    model, test = fitted(data)[0], data.split("test")
    flagged = np.array(test.examples.ids)[model.decisions(test.values).unfamiliar]
    assert {each.id for each in listed if each.split == "test"} == set(flagged)
    assert not audit_of(data, Policy(unfamiliar_rate=None)).of_kind("unfamiliar")


def test_the_most_confident_mistakes_come_first():
    data = blobs(np.random.default_rng(0), gap=0.2)
    model, test = fitted(data)[0], data.split("test")
    decisions = model.decisions(test.values)
    wrong = decisions.confidence[decisions.predicted != test.examples.labels]
    mistakes = audit_of(data).mistakes
    assert [each.confidence for each in mistakes] == sorted(wrong, reverse=True)[:GALLERY_SIZE]
    for each in mistakes:
        assert each.predicted != each.label == f"class {data.labels[int(each.id)]}"


def test_it_changes_nothing_and_repeats_itself():
    rng = np.random.default_rng(0)
    arguments = fitted(blobs(rng).with_swaps(0.05, rng)[0])
    before = copy.deepcopy(arguments)
    audit = audit_data(*arguments)
    for used, kept in zip(arguments[1:4], before[1:4], strict=True):
        assert np.array_equal(used.values, kept.values)
        assert np.array_equal(used.examples.labels, kept.examples.labels)
    assert audit == audit_data(*before)
    order = [(KINDS.index(each.finding), -each.strength) for each in audit.findings]
    assert order == sorted(order)


@pytest.mark.parametrize("seed", range(12))
def test_tiny_and_degenerate_sets_give_a_sound_audit(seed):
    rng = np.random.default_rng(seed)
    sizes = [rng.integers(2, 7), rng.integers(2, 4), rng.integers(1, 4)]
    labels = np.concatenate([np.arange(size) % 2 for size in sizes])
    features = rng.integers(0, 1 + seed % 3, (len(labels), rng.integers(1, 40)))
    audit = audit_of(Data(features, labels, np.repeat(["train", "val", "test"], sizes)))
    assert audit.images == len(labels)
    assert all(np.isfinite(each.strength) and each.other != each.id for each in audit.findings)


def test_a_model_without_training_images_is_audited_on_the_rest():
    rng = np.random.default_rng(0)
    data, swaps = blobs(rng).with_swaps(0.05, rng)
    model, _, *rest = fitted(data)
    audit = audit_data(replace(model, reference=None), None, *rest)
    assert audit.images == (data.splits != "train").sum()
    assert {each.split for each in audit.findings if each.id in swaps} == {"val", "test"}


def test_an_audit_survives_its_file_with_findings_or_none(tmp_path):
    rng = np.random.default_rng(0)
    data = blobs(rng).with_swaps(0.05, rng)[0]
    audit = audit_of(copied(data, rows_of(data, "train")[:3], rng)[0])
    for each in (audit, replace(audit, findings=[])):
        write_audit(tmp_path / "audit", each)
        assert read_audit(tmp_path / "audit") == each
