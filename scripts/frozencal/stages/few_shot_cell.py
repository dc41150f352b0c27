"""Fit a head to the shots and the class names' text vectors."""

from frozencal.features import read_features
from frozencal.few_shot.registry import fit_few_shot_head
from frozencal.files import require_unchanged
from frozencal.heads import Heads, Run, read_heads, write_heads
from frozencal.registry import load_plugins


def run(
    output: str,
    *,
    train: str,
    val: str,
    zero_shot: str,
    method: str,
    params: dict[str, float],
    shots: int,
    seed: int,
    base_classes: bool,
    plugin: str | None = None,
) -> None:
    if plugin:
        load_plugins([plugin])
        require_unchanged(plugin)
    this_run = Run(method=method, seed=seed, shots=shots, params=params)
    features, validation, text = read_features(train), read_features(val), read_heads(zero_shot)
    heads = [  # none, if the text vectors were not finite
        fit_few_shot_head(head, features, validation, this_run, base_classes=base_classes)
        for head in text.heads
    ]
    write_heads(output, Heads(heads, text.classes, [*features.warnings, *text.warnings]))
