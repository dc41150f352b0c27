"""A classifier from a learned prompt: one method, seed and set of shots."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from frozencal.prompting.coop import ContextTrainer
from frozencal.prompting.encoder import DivergedError, PromptEncoder, text_head
from frozencal.prompting.losses import PromptLoss
from frozencal.prompting.prompts import context_prompts, initial_context
from frozencal.prompting.text.tower import TextTower
from frozencal.records.arrays import Array
from frozencal.records.features import FeatureSet, base_class_count
from frozencal.records.heads import Head, Run
from frozencal.records.prompts import PromptRecipe
from frozencal.training.registry import Objective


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
    views = torch.from_numpy(shots.variant("1L"))
    labels = torch.from_numpy(shots.examples.labels).to(trainer.context.device)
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
