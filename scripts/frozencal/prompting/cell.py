"""A prompt cell: one method, seed and number of shots, from image features to a classifier."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from frozencal.prompting.coop import ContextTrainer
from frozencal.prompting.encoder import PromptEncoder
from frozencal.prompting.loading import load_text_tower
from frozencal.prompting.losses import PromptLoss
from frozencal.prompting.prompts import context_prompts, initial_context, written_prompts
from frozencal.prompting.tower import TextTower
from frozencal.prompting.tree import Prompt
from frozencal.records.arrays import Array
from frozencal.records.features import FeatureSet, base_class_count
from frozencal.records.heads import Head, Heads, Run
from frozencal.storage.features import read_features
from frozencal.storage.files import PathLike
from frozencal.storage.heads import write_heads
from frozencal.training.devices import pick_device


class _DivergedError(ArithmeticError):
    """Training left the finite numbers. That is a result to report, not a failed job."""


def run_prompt_cell(
    train: PathLike,
    weights: PathLike,
    output: PathLike,
    *,
    method: str,
    seed: int,
    shots: int,
    params: Mapping[str, float],
    recipe: Mapping[str, Any],
    base_classes: bool,
    objective_file: PathLike | None = None,
    device: str = "auto",
    memory_mb: float = 2000,
) -> None:
    """Write the head that the prompts of all the dataset's classes amount to.

    `train` holds the augmented views of the shots; zero-shot reads only its class names.
    With `base_classes` only the first half of the classes take part in training.
    """
    features = read_features(train)
    tower = load_text_tower(weights, pick_device(device))
    names, warnings = features.class_names, list(features.warnings)
    epochs = 0 if method == "zero_shot" else recipe["epochs"]
    run = Run(method=method, seed=seed, shots=shots, params=dict(params), epoch=epochs)
    try:
        if method == "zero_shot":
            prompts = written_prompts(tower, names, recipe["template"])
            context, extras = tower.words[:0], {}
        else:
            trained = base_class_count(len(names)) if base_classes else len(names)
            sets = len(names) if recipe["class_specific"] else None
            length, words = recipe["context_length"], recipe["context_words"]
            context = initial_context(tower, sets, length, words, seed)
            # Made for every class now, so that a name that is too long stops the job at once.
            prompts = context_prompts(tower, names, context, recipe["name_position"])
            loss = PromptLoss(method, params, recipe, seed, objective_file)
            encoder = PromptEncoder(tower, prompts[:trained], memory_mb, loss.order)
            trainer = ContextTrainer(encoder, loss, context)
            extras = _train(trainer, features, recipe, seed)
            context = trainer.context
            extras["context"] = context.cpu().numpy()
        heads = [_head(run, _class_weights(tower, prompts, context, memory_mb), extras)]
    except _DivergedError as error:
        heads = []
        warnings.append(f"{method} with {shots} shots and seed {seed} has no result: {error}.")
    write_heads(output, Heads(heads, features.examples.classes, warnings))


def _train(
    trainer: ContextTrainer, features: FeatureSet, recipe: Mapping[str, Any], seed: int
) -> dict[str, Array]:
    """Log and return each loss term, as [epochs]."""
    views = torch.from_numpy(features.variant("1L"))
    labels = torch.from_numpy(features.examples.labels).to(trainer.context.device)
    log: dict[str, list[float]] = {}
    for epoch, terms in enumerate(trainer.epochs(views, labels, recipe, seed), start=1):
        print(f"epoch {epoch}:", ", ".join(f"{name} {value:.5g}" for name, value in terms.items()))
        if not math.isfinite(terms["loss"]):
            raise _DivergedError(
                f"its loss was not finite in epoch {epoch}. Lower prompting.learning_rate"
            )
        for name, value in terms.items():
            log.setdefault(name, []).append(value)
    return {name: np.array(values, np.float32) for name, values in log.items()}


@torch.no_grad()
def _class_weights(
    tower: TextTower, prompts: Sequence[Prompt], context: Tensor, memory_mb: float
) -> Array:
    encoder = PromptEncoder(tower, prompts, memory_mb)
    weight: Array = encoder.shrinking(lambda: encoder(context)).cpu().numpy()
    return weight


def _head(run: Run, weight: Array, extras: dict[str, Array]) -> Head:
    if not np.isfinite(weight).all():
        raise _DivergedError("its text features are not finite")
    return Head(run, weight, np.zeros(len(weight), np.float32), unit_length=True, extras=extras)
