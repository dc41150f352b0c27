"""Train the demo's miniature CLIP, and save it as an ordinary open_clip folder."""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file

from frozencal.backbones.weights import read_weights
from frozencal.data.manifest import read_manifest
from frozencal.files import atomic, write_text
from frozencal.prompting.methods import MiniatureRecipe, template_list
from frozencal.prompting.miniature import train_miniature


def run(
    output: str,
    *,
    manifest: str,
    tower_weights: str,
    template: str | list[str],
    recipe: MiniatureRecipe,
    device: str = "auto",
    threads: int = 1,
) -> None:
    torch.set_num_threads(threads)
    captioned, tower = read_manifest(manifest), read_weights(tower_weights)
    miniature = train_miniature(captioned, tower, template_list(template), recipe, device)
    with atomic(Path(output, "open_clip_model.safetensors")) as partial:
        save_file(miniature.state, partial)
    write_text(Path(output, "open_clip_config.json"), json.dumps(miniature.config, indent=1) + "\n")
