"""The heads of the selected configurations."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from frozencal.findings import Finding
from frozencal.probing.problem import make_problem
from frozencal.probing.stack import Configuration
from frozencal.probing.sweep import retrain
from frozencal.records.features import FeatureSet
from frozencal.records.heads import Head, Heads, Run
from frozencal.records.recipe import FoldsOfSeeds, Recipe
from frozencal.records.selection import Choice, Selection
from frozencal.training.registry import Objective

ECE_TOLERANCE = 1e-3


def fit_selected(
    train: FeatureSet,
    val: FeatureSet,
    selection: Selection,
    objectives: Mapping[str, Objective],
    *,
    kept: Sequence[Head] = (),
    folds_of_seeds: FoldsOfSeeds,
    recipe: Recipe,
    device: torch.device,
    memory_mb: float = 2000,
) -> Heads:
    """Train each objective's choice again, for each seed, to its recorded epoch.

    The other choices are converged heads, which their cells have `kept`.
    """
    chosen = {(choice.variant, choice.method) for choice in selection.choices}
    heads = [head for head in kept if (head.run.variant, head.run.method) in chosen]
    warnings = list(selection.warnings)
    # Methods with the same variant and seed see the same batches, so they share a stack.
    stacks: dict[tuple[str, int], list[Choice]] = {}
    for choice in selection.choices:
        for seed in choice.epochs if choice.method in objectives else []:
            stacks.setdefault((choice.variant, seed), []).append(choice)

    for (variant, seed), members in stacks.items():
        fold = folds_of_seeds[seed]
        problem = make_problem(
            train, val, variant=variant, seed=seed, recipe=recipe, fold=fold, device=device
        )
        configurations = [Configuration(objectives[c.method], c.params) for c in members]
        trained = retrain(problem, configurations, [c.epochs[seed] for c in members], memory_mb)
        del problem  # frees the device for the next one's features
        for choice, (weights, scores) in zip(members, trained, strict=True):
            run = Run(
                variant=variant,
                method=choice.method,
                seed=seed,
                fold=fold,
                params=choice.params,
                epoch=choice.epochs[seed],
            )
            warnings += _drift(run, choice.val_ece[seed], scores["ece"])
            if not np.isnan(scores["ece"]):
                heads.append(Head(run, weights[:, :-1], weights[:, -1]))
    heads.sort(key=lambda head: (head.run.variant, head.run.method, head.run.seed))
    return Heads(heads, train.examples.classes, warnings)


def _drift(run: Run, swept: float, retrained: float) -> list[Finding]:
    which = {"method": run.method, "variant": run.variant, "seed": run.seed}
    if np.isnan(retrained):
        return [Finding("retraining_diverged", **which)]
    if abs(retrained - swept) <= ECE_TOLERANCE:
        return []
    return [Finding("retraining_differs", **which, swept=swept, retrained=retrained)]
