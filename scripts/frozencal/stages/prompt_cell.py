"""Turn the class names into a head, by a written prompt or by a learned one."""

from frozencal.backbones.weights import read_weights
from frozencal.devices import pick_device
from frozencal.errors import InputError
from frozencal.features import read_features
from frozencal.findings import Finding
from frozencal.heads import Head, Heads, Run, write_heads
from frozencal.probing.objectives import load_objective
from frozencal.prompting.coop import tune_prompt
from frozencal.prompting.methods import PROMPT_METHODS, PromptRecipe
from frozencal.prompting.prompts import DivergedError, load_text_tower, zero_shot_head
from frozencal.registry import load_plugins


def run(
    output: str,
    *,
    train: str,
    weights: str,
    method: str,
    params: dict[str, float],
    shots: int,
    seed: int,
    recipe: PromptRecipe | None = None,
    templates: tuple[str, ...] = (),
    base_classes: bool = False,
    optional: bool = False,
    plugin: str | None = None,
    device: str = "auto",
    tf32: bool = False,
    memory_mb: float = 2000,
) -> None:
    """With a `recipe`, train on `train`. With `templates`, read only its class names.

    An `optional` head that the backbone or the names do not allow is left out, with a warning.
    """
    features = read_features(train)
    this_run = Run(method=method, seed=seed, shots=shots, params=params)

    def make_head() -> Head:
        tower = load_text_tower(read_weights(weights), pick_device(device, tf32))
        if recipe is None:
            return zero_shot_head(tower, features.class_names, templates, this_run, memory_mb)
        load_plugins(filter(None, [plugin]))
        objective = None if method in PROMPT_METHODS else load_objective(method, plugin)
        return tune_prompt(
            tower, features, this_run, recipe,
            base_classes=base_classes, objective=objective, memory_mb=memory_mb,
        )  # fmt: skip

    heads, warnings = [], list(features.warnings)
    try:
        heads.append(make_head())
    except DivergedError as error:
        warnings.append(
            Finding("prompt_diverged", method=method, shots=shots, seed=seed, cause=str(error))
        )
    except InputError as error:
        if not optional:
            raise
        warnings.append(Finding("blend_without_names", cause=str(error)))
    write_heads(output, Heads(heads, features.examples.classes, warnings))
