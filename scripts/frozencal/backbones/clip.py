"""A whole CLIP model, for prompts."""

from typing import Any

import torch
from open_clip import SimpleTokenizer

from frozencal.backbones.checkpoints import to_tensors
from frozencal.backbones.libraries.open_clip_models import has_clip_text, whole_model
from frozencal.backbones.stored import read_weights
from frozencal.storage.errors import InputError
from frozencal.storage.files import PathLike
from frozencal.training.devices import pick_device


def load_clip(weights: PathLike, device: str | torch.device) -> tuple[Any, SimpleTokenizer]:
    """Return the open_clip model, frozen and in float32, and its tokenizer."""
    stored = read_weights(weights)
    if stored.library != "open_clip" or not has_clip_text(stored.architecture):
        raise InputError(
            f"{stored.model} ({stored.library}) has no text tower that prompts can be trained on. "
            "Use an open_clip model with CLIP's own tokenizer, such as ViT-B-16-quickgelu."
        )
    model = whole_model(stored.architecture)
    model.load_state_dict(to_tensors(stored.state))
    options = stored.architecture["text_cfg"].get("tokenizer_kwargs") or {}
    tokenizer = SimpleTokenizer(context_length=model.context_length, **options)
    device = pick_device(device) if isinstance(device, str) else device
    return model.to(device).eval().requires_grad_(False), tokenizer
