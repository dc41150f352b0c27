import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn import metrics
from torchmetrics.functional.classification import (
    binary_calibration_error,
    multiclass_calibration_error,
)

from frozencal.metrics import (
    Answers,
    aurc,
    debiased_ece,
    equal_mass_ece,
    noise_floor,
    score,
    top_label_ece,
)
from tests.unit.analysis.studies import sample


def scores_of(logits, labels):
    return score(Answers(logits, labels))


@pytest.mark.parametrize(("seed", "classes"), [(0, 2), (1, 3), (2, 10), (3, 25)])
def test_scores_agree_with_scikit_learn_and_torchmetrics(seed, classes):
    logits, labels = sample(seed, classes=classes)
    logits = np.round(1.3 * logits[np.arange(600) % 400], 1).astype(float)  # with tied rows
    labels = labels[np.arange(600) % 400]
    probs = softmax(logits, axis=1)
    predicted = logits.argmax(axis=1)
    ours = Answers(
        logits, labels
    ).probabilities  # ranks must not hinge on the last bit of a softmax
    as_tensors = torch.tensor(probs), torch.tensor(labels)
    expected = {
        "accuracy": metrics.accuracy_score(labels, predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
        "auroc": metrics.roc_auc_score(np.eye(classes)[labels], ours),
        "nll": metrics.log_loss(labels, probs),
        "brier": metrics.brier_score_loss(labels, probs, scale_by_half=False),
        "ece": multiclass_calibration_error(*as_tensors, classes).item(),
        "ece_classwise": np.mean(
            [
                binary_calibration_error(
                    torch.tensor(probs[:, c].copy()), as_tensors[1] == c
                ).item()
                for c in range(classes)
            ]
        ),
    }
    found = scores_of(logits, labels)
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_scores_ignore_row_order_class_order_and_a_shift_of_the_logits(seed):
    rng = np.random.default_rng(seed)
    logits, labels = sample(seed, rows=int(rng.integers(20, 300)), classes=5)
    rows, classes = rng.permutation(len(labels)), rng.permutation(5)
    found = scores_of(logits[rows][:, classes] + np.float64(9), np.argsort(classes)[labels[rows]])
    assert found == pytest.approx(scores_of(logits, labels), abs=1e-9)
    assert 0 <= found["ece_debiased"] <= found["ece"] <= 1
    assert 0 < found["ece_floor"] < found["ece_floor_high"]


def test_certainty_gives_finite_scores():
    labels = np.array([0, 1, 2])
    right = scores_of(1e4 * np.eye(3), labels)
    assert (right["ece"], right["nll"], right["ece_floor_high"], right["auroc"]) == (0, 0, 0, 1)
    assert scores_of(1e4 * np.eye(3), labels[::-1])["nll"] == pytest.approx(2e4 / 3)


def test_classes_without_examples_are_left_out_of_averages():
    logits, labels = sample()
    kept = labels < 2
    found = scores_of(logits[kept], labels[kept])
    recalls = [(logits[labels == c].argmax(axis=1) == c).mean() for c in (0, 1)]
    assert found["balanced_accuracy"] == pytest.approx(np.mean(recalls))
    assert scores_of(logits[labels == 0], labels[labels == 0])["auroc"] is None


def test_equal_mass_ece_and_aurc_equal_their_plain_forms():
    logits, labels = sample()
    answers = Answers(1.5 * logits, labels)
    order = np.argsort(-answers.confidence)
    confidence, correct = answers.confidence[order], answers.correct[order]
    plain = np.abs((correct - confidence).reshape(15, -1).mean(axis=1)).mean()
    assert equal_mass_ece(answers.confidence, answers.correct, 15) == pytest.approx(plain)
    risks = np.cumsum(~correct) / np.arange(1, 601)
    assert aurc(answers) == pytest.approx(risks.mean())


def test_debiased_ece_equals_its_simulation():
    rng = np.random.default_rng(0)
    confidence, correct = np.full(400, 0.7), np.arange(400) < 292
    redrawn = np.abs(rng.normal(0.03, np.sqrt(0.73 * 0.27 / 400), 200_000)).mean()
    assert debiased_ece(confidence, correct, 15) == pytest.approx(0.06 - redrawn, abs=2e-4)


@pytest.mark.parametrize(("rows", "signal", "bins"), [(60, 2, 15), (1500, 4, 15), (500, 2, 1)])
def test_the_noise_floor_equals_drawing_every_example(rows, signal, bins):
    answers = Answers(*sample(rows=rows, signal=signal))
    rng = np.random.default_rng(1)
    plain = [
        top_label_ece(answers.confidence, rng.random(rows) < answers.confidence, bins)
        for _ in range(3000)
    ]
    found = noise_floor(answers.confidence, answers.correct, np.arange(rows), bins)
    assert found == pytest.approx((np.mean(plain), np.quantile(plain, 0.975)), rel=0.07)


def test_copies_within_a_group_do_not_lower_the_noise_floor():
    answers = Answers(*sample())
    once = noise_floor(answers.confidence, answers.correct, np.arange(600), 15)
    copies = np.arange(600).repeat(9)
    found = noise_floor(answers.confidence[copies], answers.correct[copies], copies, 15)
    assert found == pytest.approx(once, rel=0.07)
