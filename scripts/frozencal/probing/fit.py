"""Retraining the selected configurations, since cells keep only scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from frozencal.probing.problem import load_problem
from frozencal.probing.stack import Configuration
from frozencal.probing.sweep import retrain
from frozencal.records.heads import Head, Heads, Run
from frozencal.storage.features import read_features
from frozencal.storage.files import PathLike, Record, read_json
from frozencal.storage.heads import write_heads
from frozencal.training.devices import pick_device
from frozencal.training.registry import load_objective

ECE_TOLERANCE = 1e-3


def fit_selected(
    train: PathLike,
    val: PathLike,
    selection: PathLike,
    output: PathLike,
    *,
    recipe: Mapping[str, Any],
    folds: Mapping[str, int] | None = None,
    objective_files: Mapping[str, PathLike] | None = None,
    device: str = "auto",
    memory_mb: float = 2000,
) -> None:
    """Train each choice, for each seed, to its recorded epoch. `folds` maps str(seed) to a fold."""
    selected = read_json(selection, "selection")
    choices, warnings = selected["choices"], list(selected["warnings"])
    objectives = {
        method: load_objective(method, (objective_files or {}).get(method))
        for method in {choice["method"] for choice in choices}
    }
    # Methods with the same variant and seed see the same batches, so they share a stack.
    stacks: dict[tuple[str, str], list[Record]] = {}
    for choice in choices:
        for seed in choice["epochs"]:
            stacks.setdefault((choice["variant"], seed), []).append(choice)

    heads, place = [], pick_device(device)
    for (variant, seed), members in stacks.items():
        fold = folds[seed] if folds else None
        problem = load_problem(
            train, val, variant=variant, seed=int(seed), recipe=recipe, fold=fold, device=place
        )
        configurations = [Configuration(objectives[c["method"]], c["params"]) for c in members]
        trained = retrain(problem, configurations, [c["epochs"][seed] for c in members], memory_mb)
        del problem  # frees the device for the next one's features
        for choice, (weights, scores) in zip(members, trained, strict=True):
            run = Run(
                variant=variant,
                method=choice["method"],
                seed=int(seed),
                fold=fold,
                params=choice["params"],
                epoch=choice["epochs"][seed],
            )
            warnings += _drift(run, choice["val_ece"][seed], scores["ece"])
            if not np.isnan(scores["ece"]):
                heads.append(Head(run, weights[:, :-1], weights[:, -1]))
    heads.sort(key=lambda head: (head.run.variant, head.run.method, head.run.seed))
    write_heads(output, Heads(heads, read_features(train).examples.classes, warnings))
    print(f"retrained {len(heads)} heads on {place}")


def _drift(run: Run, swept: float, retrained: float) -> list[str]:
    name = f"{run.method} {run.variant}, seed {run.seed}"
    if np.isnan(retrained):
        return [f"{name} diverged when it was retrained, and is left out."]
    if abs(retrained - swept) <= ECE_TOLERANCE:
        return []
    return [
        f"{name}: validation ECE was {swept:.2%} in the sweep and is {retrained:.2%} after "
        "retraining. This configuration is sensitive to rounding, or ran on another device."
    ]
