"""Text towers that run through open_clip's own modules: SigLIP's, and CLIP's unusual relatives."""

import torch
from open_clip.tokenizer import HFTokenizer

from frozencal.backbones.checkpoints import State
from frozencal.backbones.from_open_clip import foreign_text_setting, whole_model
from frozencal.backbones.weights import Weights
from frozencal.prompting.text_tower import (
    NoTextTowerError,
    PaddedTower,
    Tokenizer,
    clip_tokenizer,
    hugging_face_tokenizer,
    tokenizer_folder,
)

_NO_VISION = {"image_size": 1, "patch_size": 1, "width": 1, "head_width": 1, "layers": 1}


def padded_open_clip_tower(weights: Weights, state: State, device: torch.device) -> PaddedTower:
    """`state` holds the text tower's tensors under their own names, and the logit scale."""
    config = weights.architecture
    if setting := foreign_text_setting(config):
        raise NoTextTowerError(f"its text tower is of another kind ({setting})")
    if "token_embedding.weight" not in state:
        raise NoTextTowerError(
            "its weights hold no text tower. If frozencal 0.1 stored them without it, delete "
            "their file from results/cache/weights"
        )
    tokenizer = _tokenizer(weights)
    text_config = config["text_cfg"] | {"output_tokens": False}
    model = whole_model(config | {"vision_cfg": _NO_VISION, "text_cfg": text_config})
    text = getattr(model, "text", model)  # one of open_clip's two classes nests its text tower
    unfilled = text.load_state_dict(state, strict=False, assign=True).missing_keys
    if missing := [name for name in unfilled if not name.startswith(("visual.", "logit_bias"))]:
        raise NoTextTowerError(f"its weights have no {missing[0]}")
    model.eval().requires_grad_(False).to(device)
    reads_last = text_config.get("pool_type") == "last"
    return PaddedTower(
        tokenizer=tokenizer,
        words=text.token_embedding.weight,
        max_tokens=text.context_length,
        layers=len(text.transformer.resblocks),
        logit_scale=state["logit_scale"].exp(),
        forward=model.encode_text,
        embedding=text.token_embedding,
        last_mlp=text.transformer.resblocks[-1].mlp if reads_last else None,
    )


def _tokenizer(weights: Weights) -> Tokenizer:
    text_config = weights.architecture["text_cfg"]
    options = text_config.get("tokenizer_kwargs") or {}
    if not text_config.get("hf_tokenizer_name"):
        return clip_tokenizer(**options)
    with tokenizer_folder(weights.tokenizer) as folder:
        loaded = HFTokenizer(folder, **options | {"trust_remote_code": False})
    return hugging_face_tokenizer(loaded.encode, loaded.pad_token_id)
