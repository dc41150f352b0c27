import pytest
import torch

from frozencal.probing.logits import balancing_weights, finish_scores, score_sums
from frozencal.probing.selection import TRIAL_SCORES
from tests.unit.probing.plain import plain_scores


def scores_of(logits, labels, batch=50):
    parts = (logits.split(batch), labels.split(batch), balancing_weights(labels).split(batch))
    sums = sum(score_sums(z.T[None].clone(), *rest) for z, *rest in zip(*parts, strict=True))
    return dict(zip(TRIAL_SCORES, finish_scores(sums, len(labels))[0].tolist(), strict=True))


@pytest.mark.parametrize("seed", range(6))
def test_scores_equal_their_plain_definitions(seed):
    torch.manual_seed(seed)
    logits = torch.randn(130, 3 + 7 * seed, dtype=torch.float64) * (1 + seed)
    labels = torch.randint(2 + 7 * seed, (130,))  # the last class is absent
    assert scores_of(logits, labels) == pytest.approx(plain_scores(logits, labels), abs=1e-12)


def test_a_tie_goes_to_the_first_class():
    scores = scores_of(torch.zeros(4, 2), torch.tensor([0, 0, 0, 1]))
    assert (scores["accuracy"], scores["balanced_accuracy"]) == pytest.approx((0.75, 0.5))


def test_full_confidence_is_in_the_last_bin_with_a_finite_nll():
    logits = torch.tensor([[torch.tensor(19.0).log(), 0], [500, 0]])
    scores = scores_of(logits, torch.tensor([0, 1]))
    assert scores["ece"] == pytest.approx(0.475, abs=1e-6)
    assert scores["nll"] == pytest.approx(250, abs=0.1)
