"""Learning a prompt: CoOp's loop, with CalShift's penalties or a probing objective."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from frozencal.arrays import Array
from frozencal.devices import send, shared_tensor, tuned_cpu
from frozencal.features import FeatureSet, base_class_count
from frozencal.heads import Head, Run
from frozencal.probing.logits import Batch, Logits
from frozencal.probing.objectives import Objective, misalignment
from frozencal.prompting.methods import Penalties, PromptRecipe, penalties_of
from frozencal.prompting.prompts import (
    DivergedError,
    PromptEncoder,
    context_prompts,
    initial_context,
    text_head,
)
from frozencal.prompting.text_tower import TextTower

# The loss.


class PromptLoss:
    def __init__(self, run: Run, recipe: PromptRecipe, objective: Objective | None = None) -> None:
        self.run, self.recipe, self.objective = run, recipe, objective
        self.penalties = Penalties() if objective else penalties_of(run)

    @property
    def order(self) -> int:
        """How often a step differentiates the text tower."""
        return 2 if self.penalties.fisher else 1

    def terms(
        self, logits: Tensor, labels: Tensor, context: Tensor, step: int
    ) -> dict[str, Tensor]:
        """The "loss" of [batch, classes] logits and, where it is a sum, its unweighted terms."""
        if self.objective:
            loss = self.objective.mean_loss(
                logits, labels, self.run.params, vars(self.recipe), seed=self.run.seed, step=step
            )
            return {"loss": loss}
        kind = self.recipe.loss
        loss = (symmetric_loss if kind == "symmetric" else functional.cross_entropy)(logits, labels)
        terms: dict[str, Tensor] = {kind: loss}
        if self.penalties.fisher:
            trace = fisher_estimate(logits, context, self._signs(logits, step))
            undivided = self.recipe.fisher_scale == "sum"
            terms["fisher"] = trace if undivided else trace / context.numel()
            loss = loss + self.penalties.fisher * terms["fisher"]
        if self.penalties.misalignment:
            stack_of_one = Logits(logits.T.unsqueeze(0), Batch(labels))
            terms["cmp"] = misalignment(stack_of_one, self.recipe.cmp_form).mean()
            loss = loss + self.penalties.misalignment * terms["cmp"]
        return {"loss": loss, **terms}

    def _signs(self, logits: Tensor, step: int) -> Tensor:
        """Drawn from the seed and step alone: the same on every device, and on a second try."""
        random = np.random.default_rng([self.run.seed, step, 2])
        signs = random.choice(np.array([-1, 1], np.float32), tuple(logits.shape))
        return send(torch.from_numpy(signs), logits.device)


def symmetric_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """CLIP's loss over the batch, each image paired with its own class's prompt."""
    pairs = functional.embedding(labels, logits.T)  # [prompts, images]
    return -(pairs.log_softmax(0) + pairs.log_softmax(1)).diagonal().mean() / 2


def fisher_estimate(logits: Tensor, parameters: Tensor, signs: Tensor) -> Tensor:
    """A differentiable, unbiased estimate of the trace of the parameters' Fisher information.

    The trace is the sum over classes of p |grad log p|^2, which is |grad 2 sqrt(p)|^2. Random
    `signs` let one backward pass serve every sample and class: the cross terms average to 0.
    """
    roots = (logits.log_softmax(1) / 2).exp()  # sqrt(p), without its infinite slope at 0
    (gradient,) = torch.autograd.grad(2 * (signs * roots).sum(), parameters, create_graph=True)
    return gradient.square().sum() / len(logits)


# The optimiser, its schedule and its batches.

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
            differentiate = partial(self._differentiate, images, labels)
            terms, gradient = self.encoder.within_memory(differentiate)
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


# From the shots to a head.


def tune_prompt(
    tower: TextTower[Any],
    shots: FeatureSet,
    run: Run,
    recipe: PromptRecipe,
    *,
    base_classes: bool = False,
    objective: Objective | None = None,
    memory_mb: float = 2000,
) -> Head:
    """Learn a context on the augmented views in `shots`, and return the head of all classes.

    `run` names a prompt method, unless a probing `objective` is given to take its place. With
    `base_classes` only the first half of the classes take part in training. The head's extras are
    the context, and each loss term by epoch.
    """
    names = shots.class_names
    trained = base_class_count(len(names)) if base_classes else len(names)
    sets = len(names) if recipe.class_specific else None
    context = initial_context(tower, sets, recipe.context_length, recipe.context_words, run.seed)
    # Made for every class now, so that a name that is too long is refused before training.
    prompts = context_prompts(tower, names, context, recipe.name_position)
    loss = PromptLoss(run, recipe, objective)
    encoder = PromptEncoder(tower, prompts[:trained], memory_mb, loss.order)
    trainer = ContextTrainer(encoder, loss, context)
    extras = _train(trainer, shots, recipe, run.seed)
    extras["context"] = trainer.context.cpu().numpy()
    vectors = PromptEncoder(tower, prompts, memory_mb).frozen_vectors(trainer.context)
    return text_head(replace(run, epoch=recipe.epochs), tower, vectors, extras)


def _train(
    trainer: ContextTrainer, shots: FeatureSet, recipe: PromptRecipe, seed: int
) -> dict[str, Array]:
    """Log and return each loss term, as [epochs]."""
    views = shared_tensor(shots.variant("1L"))
    labels = shared_tensor(shots.examples.labels).to(trainer.context.device)
    log: dict[str, list[float]] = {}
    for epoch, terms in enumerate(trainer.epochs(views, labels, recipe, seed), start=1):
        values = ", ".join(f"{name} {value:.5g}" for name, value in terms.items())
        print(f"epoch {epoch}: {values}", flush=True)
        if not math.isfinite(terms["loss"]):
            raise DivergedError(
                f"its loss was not finite in epoch {epoch}. Lower prompting.learning_rate"
            )
        for name, value in terms.items():
            log.setdefault(name, []).append(value)
    return {name: np.array(values, np.float32) for name, values in log.items()}
