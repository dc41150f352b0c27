"""What an objective sees: one batch's logits, and the per-sample numbers that losses are made of.

Logits are [heads, classes, batch], per-sample numbers [heads, batch] and an objective's
parameters [heads, 1]. A prompt is a stack of one head. Below, p = softmax(z) and y is the label.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from frozencal.errors import InputError
from frozencal.training.devices import send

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
