"""The text tower of a weights file. Neither open_clip nor the image tower is loaded."""

import torch

from frozencal.backbones.stored import read_weights
from frozencal.errors import InputError
from frozencal.prompting.tower import TextTower
from frozencal.storage.files import PathLike, Record

_PARTS = (
    "token_embedding", "positional_embedding", "transformer", "ln_final", "text_projection",
    "logit_scale",
)  # fmt: skip

# open_clip's `text_cfg`. Settings in neither list must be off, so that a new one is never ignored.
_ANY_VALUE = {
    "context_length",
    "width",
    "heads",
    "layers",
    "mlp_ratio",
    "pad_id",
    "bos_id",
    "eos_id",
}
_ONE_VALUE = {
    "vocab_size": 49408, "text_arch": "clip", "pool_type": "argmax", "proj_type": "linear",
    "block_type": "default",
}  # fmt: skip


def load_text_tower(path: PathLike, device: torch.device) -> TextTower:
    stored = read_weights(path)
    config = stored.architecture
    if obstacle := _obstacle(stored.library, config):
        raise InputError(
            f"Prompts cannot be run on {stored.model}: {obstacle}. They need CLIP's own causal "
            "text tower and tokenizer. Use an open_clip model such as ViT-B-16-quickgelu or "
            "RN50-quickgelu, or keep this backbone to `probing`."
        )
    state = {name.removeprefix("text."): array for name, array in stored.state.items()}
    weights = {
        name: torch.from_numpy(array).to(device, torch.float32)
        for name, array in state.items()
        if name.startswith(_PARTS)
    }
    text = config["text_cfg"]
    return TextTower(
        weights, text.get("layers", 12), text.get("heads", 8), config.get("quick_gelu", False)
    )


def _obstacle(library: str, config: Record) -> str:
    if library != "open_clip":
        return f"it is loaded by {library}, without a text tower"
    if "text_cfg" not in config or "multimodal_cfg" in config:
        return "it has no text tower of CLIP's kind"
    unusual = [
        f"{key}={value}"
        for key, value in config["text_cfg"].items()
        if key not in _ANY_VALUE and (value or None) != _ONE_VALUE.get(key)
    ]
    return f"its text tower has {', '.join(unusual[:3])}" if unusual else ""
