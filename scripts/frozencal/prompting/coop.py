"""CoOp's training loop: its optimiser, schedule and batches."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from frozencal.prompting.encoder import PromptEncoder
from frozencal.prompting.losses import PromptLoss
from frozencal.records.prompts import PromptRecipe
from frozencal.training.cpu import tuned_cpu

MOMENTUM = 0.9
WEIGHT_DECAY = 5e-4
WARM_UP_RATE = 1e-5


class ContextTrainer:
    """SGD on the context. It is written out, since `torch.optim` adds seconds to a job's start."""

    def __init__(self, encoder: PromptEncoder, loss: PromptLoss, context: Tensor) -> None:
        self.encoder, self.loss, self.context = encoder, loss, context
        self.velocity = torch.zeros_like(context)
        self.steps = 0

    def epochs(
        self, views: Tensor, labels: Tensor, recipe: PromptRecipe, seed: int
    ) -> Iterator[dict[str, float]]:
        """Train on [views, shots, embedding] features; yield each epoch's mean loss terms."""
        random = np.random.default_rng(seed)
        batch_size = min(recipe.batch_size, len(labels))
        kept = len(labels) - len(labels) % batch_size
        for epoch in range(recipe.epochs):
            rate = learning_rate(epoch, recipe.epochs, recipe.learning_rate)
            images = functional.normalize(views[epoch % len(views)].to(self.context), dim=1)
            order = torch.from_numpy(random.permutation(len(labels))[:kept]).to(labels.device)
            steps = [
                self.step(images[rows], labels[rows], rate) for rows in order.split(batch_size)
            ]
            table = torch.stack([torch.stack([*terms.values()]) for terms in steps])
            yield dict(zip(steps[0], table.mean(0).tolist(), strict=True))  # the only read-back

    def step(self, images: Tensor, labels: Tensor, rate: float) -> dict[str, Tensor]:
        with repeatable_gradients(self.context.device), tuned_cpu():
            terms, gradient = self.encoder.shrinking(partial(self._differentiate, images, labels))
        self.velocity = MOMENTUM * self.velocity + gradient + WEIGHT_DECAY * self.context
        self.context = self.context - rate * self.velocity
        self.steps += 1
        return terms

    def _differentiate(self, images: Tensor, labels: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        context = self.context.detach().requires_grad_()
        terms = self.loss.terms(images @ self.encoder(context).T, labels, context, self.steps)
        (gradient,) = torch.autograd.grad(terms["loss"], context)
        return {name: term.detach() for name, term in terms.items()}, gradient


@contextmanager
def repeatable_gradients(device: torch.device) -> Iterator[None]:
    """Unless told otherwise, CUDA sums the gradient of `embedding` in no fixed order."""
    if device.type != "cuda" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def learning_rate(epoch: int, epochs: int, peak: float) -> float:
    """One epoch of warm-up, then a cosine that starts an epoch late, as in CoOp's code."""
    return peak * (1 + math.cos(math.pi * (epoch - 1) / epochs)) / 2 if epoch else WARM_UP_RATE
