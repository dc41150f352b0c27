"""Backbones from torchvision."""

from pathlib import Path
from typing import Any

import torch
from torch import nn
from torchvision import models
from torchvision.models.vision_transformer import interpolate_embeddings

from frozencal.backbones.checkpoints import (
    checked_state,
    pop_head,
    read_checkpoint,
    strip_prefix,
    to_tensors,
)
from frozencal.backbones.encoder import Tower, block_taps, stage_taps
from frozencal.backbones.views import Preprocessing
from frozencal.backbones.weights import Weights, WeightsSpec, downloading, require_known
from frozencal.errors import InputError

# These have auxiliary heads, a convolution for a classifier, or no plain sequence of stages.
_LEFT_TO_TIMM = ("googlenet", "inception", "squeezenet", "maxvit", "mnasnet")


def fetch(spec: WeightsSpec, checkpoint: Path | None) -> Weights:
    model = spec.model
    require_known("torchvision model", model, models.list_models(module=models))
    if model.startswith(_LEFT_TO_TIMM):
        raise InputError(f"torchvision's {model} is not supported. Choose one from library timm.")
    choices = models.get_model_weights(model).__members__
    tag = (spec.pretrained or "DEFAULT").upper()
    require_known(f"`pretrained` tag of {model} called", tag, choices)
    published = choices[tag].transforms()
    preprocessing = Preprocessing(
        published.crop_size[0],
        published.resize_size[0],
        published.interpolation.value,
        published.mean,
        published.std,
    )
    network, classifier = _headless(model, preprocessing.size)
    if checkpoint is None:
        with downloading(f"{model} ({tag})"):
            state = models.get_model(model, weights=choices[tag]).state_dict()
    else:
        state = strip_prefix(read_checkpoint(checkpoint, spec.prefix), network, checkpoint)
    head = pop_head(state, classifier)
    arrays = checked_state(network, state, checkpoint or tag, model)
    return Weights("torchvision", model, {}, preprocessing, arrays, head)


def build(weights: Weights, size: int) -> Tower:
    network, _ = _headless(weights.model, size)
    state: Any = to_tensors(weights.state)
    if isinstance(network, models.VisionTransformer):
        network.load_state_dict(interpolate_embeddings(size, network.patch_size, state))
        taps = block_taps(network.encoder.layers, network.encoder.ln, class_token_only=True)
    else:
        network.load_state_dict(state)
        is_swin = isinstance(network, models.SwinTransformer)
        taps = stage_taps(_stages(network), channels_last=is_swin)
    return Tower(network, network, taps)


def _headless(model: str, size: int) -> tuple[nn.Module, str]:
    """Return the network without its last linear layer, and that layer's name."""
    network = models.get_model(model, **({"image_size": size} if model.startswith("vit") else {}))
    classifier = [name for name, part in network.named_modules() if isinstance(part, nn.Linear)][-1]
    network.set_submodule(classifier, nn.Identity())
    return network.eval(), classifier


def _stages(network: nn.Module) -> list[nn.Module]:
    """A stage ends with the last layer to work at one resolution."""
    body = getattr(network, "features", None) or getattr(network, "trunk_output", network)
    last_at: dict[int, nn.Module] = {}

    def note(layer: nn.Module, _inputs: object, output: torch.Tensor) -> None:
        if output.ndim == 4 and output.shape[2] > 1:
            last_at[output.shape[2]] = layer

    hooks = [layer.register_forward_hook(note) for layer in body.children()]
    with torch.inference_mode():
        network(torch.zeros(1, 3, 128, 128))
    for hook in hooks:
        hook.remove()
    return list(last_at.values())[-4:]
