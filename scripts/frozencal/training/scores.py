"""Validation scores of a stack of heads, computed where the logits are."""

import torch
from torch import Tensor

from frozencal.training.logits import LOG2_E

BINS = 15


def balancing_weights(labels: Tensor) -> Tensor:
    """A weight per example, such that the classes present weigh the same and all sum to 1."""
    counts = torch.bincount(labels).double()
    return 1 / (counts[labels] * counts.count_nonzero())


def score_sums(logits: Tensor, labels: Tensor, balance: Tensor) -> Tensor:
    """Sums over one batch, [heads, 4 + BINS]. Add those of all batches, then `finish_scores`.

    `logits` are [heads, classes, batch] and are overwritten. `balance` is the batch's part of
    `balancing_weights`, and the sums take its type: float64, except on MPS, which has none.
    """
    heads, classes, _ = logits.shape
    gaps = logits.sub_(logits.amax(1, keepdim=True))
    true_gap = gaps.gather(1, labels.expand(heads, 1, -1)).squeeze(1)
    # The first of the largest logits, as argmax gives it, in a fraction of argmax's time.
    countdown = torch.arange(classes, 0, -1, dtype=gaps.dtype, device=gaps.device)
    first = torch.sign(gaps).add_(1).mul_(countdown.unsqueeze(1)).amax(1)
    correct = first.eq_(countdown[labels]).to(balance.dtype)

    relative = gaps.mul_(LOG2_E).exp2_()  # p / max p
    confidence = relative.sum(1).reciprocal_()
    nll = -(true_gap + confidence.log())
    brier = relative.mul_(relative).sum(1) * confidence.square() - 2 * torch.exp(-nll) + 1

    confidence = confidence.to(balance.dtype)
    excess, above = confidence - correct, torch.empty_like(confidence)
    sums = [correct.sum(1), correct @ balance]
    sums += [each.sum(1, dtype=balance.dtype) for each in (nll, brier)]
    # Sums above each lower edge: scatter_add would be shorter, but on a GPU is not repeatable.
    sums += [torch.gt(confidence, k / BINS, out=above).mul_(excess).sum(1) for k in range(BINS)]
    return torch.stack(sums, dim=1)


def finish_scores(sums: Tensor, examples: int) -> Tensor:
    """[heads, len(TRIAL_SCORES)]. ECE is top-label, over equal-width bins (lower, upper]."""
    correct, balanced, nll, brier = sums[:, :4].T
    above = torch.nn.functional.pad(sums[:, 4:], (0, 1))
    ece = above.diff(dim=1).abs().sum(1)
    scores = [correct / examples, balanced, ece / examples, nll / examples, brier / examples]
    return torch.stack(scores, dim=1)
