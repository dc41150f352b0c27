"""Turn the class names into a head, by a written prompt or by a learned one."""

from frozencal.backbones.stored import read_weights
from frozencal.errors import InputError
from frozencal.findings import Finding
from frozencal.methods.registry import load_plugins
from frozencal.prompting.encoder import DivergedError
from frozencal.prompting.methods import PROMPT_METHODS
from frozencal.prompting.text.loading import load_text_tower
from frozencal.prompting.tuning import tune_prompt
from frozencal.prompting.zero_shot import zero_shot_head
from frozencal.records.heads import Head, Heads, Run
from frozencal.records.prompts import PromptRecipe
from frozencal.storage.features import read_features
from frozencal.storage.heads import write_heads
from frozencal.training.devices import pick_device
from frozencal.training.registry import load_objective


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
