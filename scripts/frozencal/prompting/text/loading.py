"""The text tower of stored weights. The image tower is not loaded, nor any library not needed."""

from typing import Any

import torch

from frozencal.backbones.stored import Weights
from frozencal.errors import InputError
from frozencal.prompting.text.causal import causal_tower
from frozencal.prompting.text.tokenizers import CLIP_VOCABULARY, NoTextTowerError, clip_tokenizer
from frozencal.prompting.text.tower import TextTower

_TEXT_PARTS = (
    "token_embedding", "positional_embedding", "cls_emb", "transformer", "ln_final",
    "text_projection", "logit_scale",
)  # fmt: skip

# The settings in open_clip's `text_cfg` that the prefix tree computes. Any other must be off, so
# that a new one is never ignored.
_ANY_VALUE = {
    "context_length", "width", "heads", "layers", "mlp_ratio", "pad_id", "bos_id", "eos_id",
}  # fmt: skip
_ONE_VALUE = {
    "vocab_size": CLIP_VOCABULARY, "text_arch": "clip", "pool_type": "argmax",
    "proj_type": "linear", "block_type": "default",
}  # fmt: skip


def load_text_tower(weights: Weights, device: torch.device) -> TextTower[Any]:
    """A prefix tree for a causal tower of CLIP's kind, and the library's modules for any other."""
    try:
        if weights.library == "open_clip":
            return _open_clip_tower(weights, device)
        if weights.library == "transformers":
            from frozencal.prompting.text.from_transformers import transformers_tower

            return transformers_tower(weights, device)
        raise NoTextTowerError(f"it is loaded by {weights.library}, without a text tower")
    except NoTextTowerError as cause:
        raise InputError(
            f"Prompts cannot be run on {weights.model}: {cause}. They run on CLIP and SigLIP, "
            "such as the backbones clip_b16 and siglip_b16. Any backbone serves `probing`."
        ) from cause


def _open_clip_tower(weights: Weights, device: torch.device) -> TextTower[Any]:
    config = weights.architecture
    named = ((name.removeprefix("text."), array) for name, array in weights.state.items())
    state = {
        name: torch.from_numpy(array).to(device, torch.float32)
        for name, array in named
        if name.startswith(_TEXT_PARTS)
    }
    text = config.get("text_cfg", {})
    suits_the_tree = all(
        key in _ANY_VALUE or (value or None) == _ONE_VALUE.get(key) for key, value in text.items()
    )
    if suits_the_tree and "token_embedding.weight" in state:
        layers, heads = text.get("layers", 12), text.get("heads", 8)
        quick_gelu = config.get("quick_gelu", False)
        return causal_tower(state, clip_tokenizer(), layers, heads, quick_gelu=quick_gelu)

    from frozencal.prompting.text.from_open_clip import padded_open_clip_tower

    return padded_open_clip_tower(weights, state, device)
