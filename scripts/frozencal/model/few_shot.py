"""A classifier from class names and a few shots, in one call."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from frozencal.backbones.weights import Weights, WeightsSpec, fetch_weights
from frozencal.config.loading import defaults
from frozencal.devices import pick_device, repeatable
from frozencal.errors import InputError, did_you_mean
from frozencal.features import Examples, FeatureSet
from frozencal.few_shot.registry import FEW_SHOT_HEADS, fit_few_shot_head
from frozencal.heads import Head, Run
from frozencal.probing.objectives import OBJECTIVES
from frozencal.prompting.coop import tune_prompt
from frozencal.prompting.methods import PROMPT_METHODS, PromptRecipe, template_list
from frozencal.prompting.prompts import load_text_tower, zero_shot_head

_CHOOSE_ON_VALIDATION = ("gda", "lp_plus_plus")


def fit_few_shot(
    features: ArrayLike,
    labels: ArrayLike,
    names: Sequence[str],
    *,
    backbone: str | Mapping[str, Any],
    method: str = "coop",
    params: Mapping[str, float] | None = None,
    validation: tuple[ArrayLike, ArrayLike] | None = None,
    template: str | list[str] = "a photo of a {}.",
    seed: int = 1,
    device: str = "auto",
    memory_mb: float = 2000,
    **recipe: Any,
) -> Head:
    """Tune a prompt or fit a few-shot head. The result's `logits(features)` classifies images.

    `features` is [images, width] or [views, images, width], and `labels` numbers the `names`.
    `backbone` is a built-in name, or an entry as under `backbones` in a config.
    """
    methods = [*PROMPT_METHODS, *FEW_SHOT_HEADS, *OBJECTIVES]
    _require_one_of(methods, method, "method")
    for key in recipe:
        _require_one_of([each.name for each in fields(PromptRecipe)], key, "key of the recipe")
    if validation is None and method in _CHOOSE_ON_VALIDATION:
        raise InputError(f"{method} chooses on other images. Give validation=(features, labels).")
    templates = template_list(template)
    if not templates or not all("{}" in each for each in templates):
        raise InputError('template needs {} for the class name, as in "a photo of a {}.".')
    shots = _checked(features, labels, names)
    held_out = shots if validation is None else _checked(*validation, names)

    with repeatable(pick_device(device)) as place:
        tower = load_text_tower(_weights_of(backbone), place)
        untrained = Run(method="zero_shot", seed=seed)
        zero_shot = zero_shot_head(tower, names, templates, untrained, memory_mb)
        width = zero_shot.weight.shape[1]
        if wrong := {shots.final_width, held_out.final_width} - {width}:
            raise InputError(
                f"The features have {wrong.pop()} columns, but the backbone's text vectors have "
                f"{width}. Give its final image features."
            )
        if method == "zero_shot":
            return zero_shot
        run = Run(method=method, seed=seed, params=params or {})
        if method in FEW_SHOT_HEADS:
            return fit_few_shot_head(zero_shot, _first_view(shots), _first_view(held_out), run)
        objective = None if method in PROMPT_METHODS else OBJECTIVES[method]
        settings = PromptRecipe(**{"epochs": 100, **recipe})
        return tune_prompt(tower, shots, run, settings, objective=objective, memory_mb=memory_mb)


def _require_one_of(known: Sequence[str], given: str, what: str) -> None:
    if given not in known:
        raise InputError(
            f'There is no {what} "{given}"{did_you_mean(given, known)}. '
            f"Choose from: {', '.join(dict.fromkeys(known))}."
        )


def _weights_of(backbone: str | Mapping[str, Any]) -> Weights:
    if isinstance(backbone, str):
        built_in = defaults()["backbones"]
        _require_one_of(list(built_in), backbone, "backbone")
        return _weights_of(built_in[backbone])
    if not {"library", "model"} <= backbone.keys():
        raise InputError("backbone needs a library and a model, as under `backbones` in a config.")
    spec = {each.name: backbone[each.name] for each in fields(WeightsSpec) if each.name in backbone}
    checkpoint = backbone.get("checkpoint")
    return fetch_weights(WeightsSpec(**spec), Path(checkpoint) if checkpoint else None)


def _checked(features: ArrayLike, labels: ArrayLike, names: Sequence[str]) -> FeatureSet:
    views, numbers = np.array(features, np.float32, ndmin=3), np.asarray(labels)
    if views.ndim != 3 or numbers.shape != views.shape[1:2] or not views.size:
        raise InputError(
            "features must be [images, width] or [views, images, width], with a label for each "
            f"image, not {[*np.shape(features)]} with labels of shape {[*numbers.shape]}."
        )
    if not np.isfinite(views).all():
        raise InputError("features holds NaN or infinity. Leave those images out.")
    if numbers.dtype.kind not in "iu" or numbers.min() < 0 or numbers.max() >= len(names):
        raise InputError(f"labels must number the names, from 0 to {len(names) - 1}.")
    rows = np.arange(len(numbers))
    examples = Examples([*map(str, rows)], numbers.astype(np.int64), rows, 0 * rows, names)
    return FeatureSet(views, views.shape[2], examples, names)


def _first_view(given: FeatureSet) -> FeatureSet:
    return replace(given, values=given.values[0])
