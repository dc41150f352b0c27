"""The text towers of transformers' CLIP and SigLIP."""

from typing import Any

import torch
import transformers
from torch import Tensor

from frozencal.backbones.checkpoints import State, to_tensors
from frozencal.backbones.from_transformers import blocks_of, load_network, quietly
from frozencal.backbones.weights import Weights
from frozencal.prompting.causal_tower import causal_tower
from frozencal.prompting.text_tower import (
    CLIP_VOCABULARY,
    NoTextTowerError,
    PaddedTower,
    TextTower,
    Tokenizer,
    clip_tokenizer,
    hugging_face_tokenizer,
    tokenizer_folder,
)

_CLASSES = {
    "clip": "CLIPTextModelWithProjection",
    "siglip": "SiglipTextModel",
    "siglip2": "Siglip2TextModel",
}
_TREE_ACTIVATIONS = ("gelu", "quick_gelu")
_TREE_NORM_EPSILON = 1e-5


@quietly()  # SigLIP's own config draws a warning
def transformers_tower(weights: Weights, device: torch.device) -> TextTower[Any]:
    kind = weights.architecture["model_type"]
    if kind not in _CLASSES or "logit_scale" not in weights.state:
        raise NoTextTowerError("its weights hold no text tower")
    whole = transformers.CONFIG_MAPPING[kind].from_dict(dict(weights.architecture))
    config, is_clip = whole.text_config, kind == "clip"
    if is_clip:
        config.projection_dim = whole.projection_dim
    tokenizer = _tokenizer(
        weights, has_clips_words=is_clip and config.vocab_size == CLIP_VOCABULARY
    )
    state = to_tensors(weights.state)
    log_scale = state["logit_scale"].reshape(()).to(device)
    network = load_network(_CLASSES[kind], config, state, "Its file", weights.model)
    network.eval().requires_grad_(False).to(device)

    is_usual = (
        config.hidden_act in _TREE_ACTIVATIONS and config.layer_norm_eps == _TREE_NORM_EPSILON
    )
    if is_clip and is_usual:
        return causal_tower(
            _in_open_clip_names(network) | {"logit_scale": log_scale},
            tokenizer,
            config.num_hidden_layers,
            config.num_attention_heads,
            quick_gelu=config.hidden_act == "quick_gelu",
        )

    def forward(ids: Tensor) -> Tensor:
        output = network(input_ids=ids)  # no mask: SigLIP was trained to attend to its padding
        return output.text_embeds if is_clip else output.pooler_output

    return PaddedTower(
        tokenizer=tokenizer,
        words=network.get_input_embeddings().weight,
        max_tokens=config.max_position_embeddings,
        layers=config.num_hidden_layers,
        logit_scale=log_scale.exp(),
        forward=forward,
        embedding=network.get_input_embeddings(),
        last_mlp=None if is_clip else blocks_of(network)[-1].mlp,
    )


def _tokenizer(weights: Weights, *, has_clips_words: bool) -> Tokenizer:
    if has_clips_words and not weights.tokenizer:
        return clip_tokenizer()
    with tokenizer_folder(weights.tokenizer) as folder:
        loaded: Any = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)

    def encode(text: str, add_special_tokens: bool) -> list[int]:
        # These models were trained on lower case, which SigLIP 2's tokenizer may not enforce.
        return loaded.encode(text.lower(), add_special_tokens=add_special_tokens)

    return hugging_face_tokenizer(encode, loaded.pad_token_id)


def _in_open_clip_names(network: Any) -> State:
    text = network.text_model
    modules = {
        "token_embedding": text.embeddings.token_embedding,
        "ln_final": text.final_layer_norm,
    }
    state = {
        "positional_embedding": text.embeddings.position_embedding.weight,
        "text_projection": network.text_projection.weight.T,
    }
    for index, block in enumerate(blocks_of(network)):
        name, attention = f"transformer.resblocks.{index}", block.self_attn
        modules |= {
            f"{name}.ln_1": block.layer_norm1,
            f"{name}.attn.out_proj": attention.out_proj,
            f"{name}.ln_2": block.layer_norm2,
            f"{name}.mlp.c_fc": block.mlp.fc1,
            f"{name}.mlp.c_proj": block.mlp.fc2,
        }
        projections = (attention.q_proj, attention.k_proj, attention.v_proj)
        state[f"{name}.attn.in_proj_weight"] = torch.cat([each.weight for each in projections])
        state[f"{name}.attn.in_proj_bias"] = torch.cat([each.bias for each in projections])
    for name, module in modules.items():
        state |= module.state_dict(prefix=f"{name}.")
    return state
