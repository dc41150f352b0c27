"""The logits of a stack of heads: what an objective sees of them, their gradient and scores."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from frozencal.devices import send
from frozencal.errors import InputError

# What an objective sees: one batch's logits, and the per-sample numbers that losses are made of.
#
# Logits are [heads, classes, batch], per-sample numbers [heads, batch] and an objective's
# parameters [heads, 1]. A prompt is a stack of one head. Below, p = softmax(z) and y is the label.

LOG2_E = math.log2(math.e)  # exp2 is several times faster than exp on some CPUs
_TINY = 1e-30  # keeps x ** gamma differentiable where x would round to 0


@dataclass(frozen=True)
class Batch:
    """What all heads share in one training step."""

    labels: Tensor  # [batch] int64
    seed: int = 0
    step: int = 0  # counted over the whole run; with the seed it fixes every random draw
    detach_weights: bool = False
    inputs: Tensor | None = None  # [batch, width + 1]: a probe's features, then 1 for the bias

    @cached_property
    def places(self) -> Tensor:
        """Where the labels lie in a flattened [classes, batch], which is quicker to index."""
        size = len(self.labels)
        return self.labels * size + torch.arange(size, device=self.labels.device)


class Logits:
    """Logits with their labels. Each number is computed when first asked for, and kept.

    Nearly all follow from `log_odds` and `lead`, which lose no precision when p_y is near 0 or 1.
    """

    def __init__(self, values: Tensor, batch: Batch) -> None:
        self._values = values
        self.batch, self.shape, self.requires_grad = batch, values.shape, values.requires_grad

    @cached_property
    def values(self) -> Tensor:
        """z, as [heads, classes, batch]."""
        return self._values

    @property
    def labels(self) -> Tensor:
        return self.batch.labels

    def at(self, tau: Tensor | float) -> "Logits":
        """The logits z / tau."""
        return _Tempered(self, tau)

    def pick(self, per_class: Tensor, labels: Tensor | None = None) -> Tensor:
        """From [heads, classes, batch], the entries of the true class, or of `labels`."""
        places = (self.batch if labels is None else Batch(labels)).places
        return per_class.flatten(1).gather(1, places.expand(len(per_class), -1))

    @cached_property
    def probabilities(self) -> Tensor:
        """p, as [heads, classes, batch]."""
        return self.values.softmax(1)

    @cached_property
    def log_probabilities(self) -> Tensor:
        """log p, as [heads, classes, batch]."""
        return self.values.log_softmax(1)

    @cached_property
    def log_odds(self) -> Tensor:
        """log((1 - p_y) / p_y), the log odds against the true class."""
        return self.log_odds_at(1.0)

    @cached_property
    def cross_entropy(self) -> Tensor:
        """-log p_y = softplus(log odds), written out because log1p is slow on some CPUs."""
        excess = (self.log_odds.detach() - 40).relu_()  # softplus is linear there; exp overflows
        return torch.log(1 + torch.exp2((self.log_odds - excess) * LOG2_E)) + excess

    @cached_property
    def true_class(self) -> Tensor:
        """p_y."""
        return torch.sigmoid(-self.log_odds)

    @cached_property
    def true_class_deficit(self) -> Tensor:
        """1 - p_y. It is never exactly 0, so any power of it has a gradient."""
        return torch.sigmoid(self.log_odds) + _TINY

    @cached_property
    def rival(self) -> Tensor:
        """The largest probability of another class."""
        return self._probability_behind(self.lead)

    @cached_property
    def weaker_rival(self) -> Tensor:
        """The largest probability strictly below p_y, or 0 if there is none."""
        return self._probability_behind(self.weaker_lead)

    @cached_property
    def margin(self) -> Tensor:
        """p_y minus the largest other probability."""
        return self.true_class - self.rival

    @cached_property
    def confidence(self) -> Tensor:
        """max p."""
        return self._probability_behind(self.lead.clamp(max=0))

    @cached_property
    def correct(self) -> Tensor:
        """1 where no class beats the true one, else 0. It has no gradient."""
        return (self.lead >= 0).to(self.lead.dtype)

    @cached_property
    def fisher_trace(self) -> Tensor:
        """The trace of a linear head's Fisher information: (|x|^2 + 1)(1 - |p|^2)."""
        if self.batch.inputs is None:
            raise InputError("fisher_trace is for linear probes. For prompts use coop_fim.")
        lengths = torch.linalg.vector_norm(self.batch.inputs, dim=1).square()
        return lengths * (1 - (self.probabilities * self.probabilities).sum(1))

    @property
    def head_entries(self) -> int:
        """How many weights and biases one linear head has."""
        width = 0 if self.batch.inputs is None else self.batch.inputs.shape[1]
        return self.shape[1] * width

    def focused(self, weight: Tensor, gamma: Tensor | float) -> Tensor:
        """weight ** gamma * cross-entropy. Under `detach_weights` the weight is a constant."""
        weight = weight.detach() if self.batch.detach_weights else weight
        return torch.exp2(gamma * torch.log2(weight + _TINY)) * self.cross_entropy

    def mixed(self, alpha: Tensor) -> tuple["Logits", Tensor, Tensor]:
        """Mix each sample with a partner. A head is affine, so this equals mixing the features.

        Returns the mixed logits, the sample's own share [heads, 1] and the partners' labels.
        """
        share, partners = draw_mixup(alpha, self.batch)
        theirs = self.values.gather(2, partners.expand_as(self.values))
        mixed = torch.lerp(theirs, self.values, share.unsqueeze(1))
        return Logits(mixed, self.batch), share, self.labels[partners]

    def _probability_behind(self, lead: Tensor) -> Tensor:
        """The probability of the class whose logit is `lead` below the true one."""
        return torch.exp2((lead + self.cross_entropy) * -LOG2_E)

    # The sweep replaces the next three with faster ones; these are their plain definitions.

    def log_odds_at(self, tau: Tensor | float) -> Tensor:
        """The log odds of z / tau."""
        return self._rivals(self._gaps / _over_classes(tau)).logsumexp(1)

    @cached_property
    def lead(self) -> Tensor:
        """z_y minus the largest other logit."""
        return -self._rivals(self._gaps).amax(1)

    @cached_property
    def weaker_lead(self) -> Tensor:
        """z_y minus the largest logit strictly below it; vast if there is none."""
        return -self._gaps.masked_fill(self._gaps >= 0, -math.inf).amax(1)

    @cached_property
    def _gaps(self) -> Tensor:
        return self.values - self.pick(self.values).unsqueeze(1)

    def _rivals(self, per_class: Tensor) -> Tensor:
        return per_class.scatter(1, self.labels.expand(len(per_class), 1, -1), -math.inf)


class _Tempered(Logits):
    def __init__(self, base: Logits, tau: Tensor | float) -> None:
        super().__init__(base._values, base.batch)
        self.base, self.tau = base, tau

    @cached_property
    def values(self) -> Tensor:
        return self.base.values / _over_classes(self.tau)

    def log_odds_at(self, tau: Tensor | float) -> Tensor:
        return self.base.log_odds_at(tau * self.tau)

    @cached_property
    def lead(self) -> Tensor:
        return self.base.lead / self.tau

    @cached_property
    def weaker_lead(self) -> Tensor:
        return self.base.weaker_lead / self.tau


def _over_classes(number: Tensor | float) -> Tensor | float:
    """Let a per-head or per-sample number broadcast against [heads, classes, batch]."""
    return number.unsqueeze(-2) if isinstance(number, Tensor) and number.ndim else number


def draw_mixup(alpha: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """One Beta(alpha, alpha) draw a head and one pairing, from the seed and step alone.

    Bailey's polar method turns two uniform numbers into Student's t with 2 alpha degrees of
    freedom, which maps onto the symmetric beta. So alpha need not leave the device.
    """
    random = np.random.default_rng([batch.seed, batch.step, 1])
    radial, angular = (1 - random.random(2)).tolist()
    t = torch.expm1(-math.log(radial) / alpha).sqrt() * math.cos(2 * math.pi * angular)
    partners = torch.from_numpy(random.permutation(len(batch.labels)))
    return (1 + t.atan().sin()) / 2, send(partners, alpha.device)


# The gradient of a loss with respect to stacked logits, in few passes over them.
#
# Autograd handles only the per-sample numbers, which are `classes` times smaller than the logits.
# The two from which the others follow, log odds and lead, have a gradient of one form: a
# distribution over the wrong classes, minus the one-hot label, times a scale.

_FAR = 1e30  # puts a logit out of the running


def overwrite_with_gradient(
    values: Tensor, batch: Batch, losses: Callable[[Logits], Tensor]
) -> None:
    """Replace contiguous [heads, classes, batch] logits by the gradient of each mean loss."""
    logits = _InPlaceLogits(values, batch)
    logits.backward(losses(logits).sum() / len(batch.labels))


class _Leaf(NamedTuple):
    """A per-sample number at which autograd stops, and how to go on from there."""

    number: Tensor  # [heads, batch]
    scale: Tensor | float
    distribution: Callable[[], tuple[Tensor, Tensor]]  # shares of the classes, and their total


class _InPlaceLogits(Logits):
    """Works in the logits' own memory, which holds the wrong classes until `backward`."""

    def __init__(self, values: Tensor, batch: Batch) -> None:
        super().__init__(values.detach().requires_grad_(), batch)
        self._wrong, self._true = values, self.pick(values)
        self._put_at_labels(values, values.new_full((), -math.inf).expand_as(self._true))
        self._top = values.amax(1)
        self._leaves: list[_Leaf] = []

    @cached_property
    def values(self) -> Tensor:
        return self._put_at_labels(self._wrong.clone(), self._true).requires_grad_()

    @cached_property
    def lead(self) -> Tensor:
        leaf = _lead_over(self._wrong, self._top, self._true)
        self._leaves.insert(0, leaf)  # it reads the logits, so it goes before they are overwritten
        return leaf.number

    @cached_property
    def weaker_lead(self) -> Tensor:
        # Comparisons are several times faster into floats than into booleans.
        beyond = torch.ge(self._wrong, self._true.unsqueeze(1), out=torch.empty_like(self._wrong))
        weaker = torch.add(self._wrong, beyond, alpha=-_FAR, out=beyond)
        self._leaves.append(_lead_over(weaker, weaker.amax(1), self._true))
        return self._leaves[-1].number

    def log_odds_at(self, tau: Tensor | float) -> Tensor:
        if isinstance(tau, Tensor) and tau.requires_grad:
            return super().log_odds_at(tau)
        rate = self._top.new_full((1, 1), LOG2_E) / tau
        shift = self._top * -rate
        shares = torch.addcmul(shift.unsqueeze(1), self._wrong, rate.unsqueeze(1)).exp2_()
        total = shares.sum(1)
        log_odds = (self._top - self._true).div_(tau).add_(total.log()).requires_grad_()
        self._leaves.append(_Leaf(log_odds, 1 / tau, lambda: (shares, total)))
        return log_odds

    def backward(self, loss: Tensor) -> None:
        loss.backward()
        gradient, at_labels = self._wrong, torch.zeros_like(self._true)
        leaves = [(leaf, leaf.number.grad) for leaf in self._leaves]
        pulls = [(leaf, slope * leaf.scale) for leaf, slope in leaves if slope is not None]
        if not pulls:
            gradient.zero_()
        for index, (leaf, pull) in enumerate(pulls):
            shares, total = leaf.distribution()
            at_labels.sub_(pull)
            factor = pull.div_(total).unsqueeze(1)
            if index == 0:
                torch.mul(shares, factor, out=gradient)
            else:
                gradient.addcmul_(shares, factor)
        self._put_at_labels(gradient, at_labels)
        if "values" in vars(self) and self.values.grad is not None:  # the loss read z itself
            gradient.add_(self.values.grad)

    def _put_at_labels(self, per_class: Tensor, numbers: Tensor) -> Tensor:
        per_class.view(len(per_class), -1).scatter_(
            1, self.batch.places.expand_as(numbers), numbers
        )
        return per_class


def _lead_over(rivals: Tensor, top: Tensor, true: Tensor) -> _Leaf:
    def strongest() -> tuple[Tensor, Tensor]:
        """Overwrites `rivals`. Those that tie share the gradient, as they do under amax."""
        return rivals.eq_(top.unsqueeze(1)), rivals.sum(1)

    return _Leaf((true - top).requires_grad_(), -1.0, strongest)


def overwrite_with_residuals(logits: Tensor, labels: Tensor) -> Tensor:
    """Replace one head's [classes, rows] logits by the gradient of their summed NLL; return that.

    With the rows last, sums over few classes vectorise. Over many, these passes take a third of
    the time of torch's own softmax.
    """
    gaps, at_labels = logits.sub_(logits.amax(0)), labels.unsqueeze(0)
    true_gap = gaps.gather(0, at_labels)
    total = gaps.mul_(LOG2_E).exp2_().sum(0)
    log_true = true_gap.sub_(total.log())
    logits.mul_(total.reciprocal_()).scatter_(0, at_labels, log_true.expm1())
    return -log_true.sum()


# Validation scores of a stack of heads, computed where the logits are.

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
