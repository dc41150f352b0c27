"""Backbones from open_clip."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import open_clip
from open_clip.model import convert_to_custom_text_state_dict, resize_pos_embed
from open_clip.transform import PreprocessCfg
from torch import nn

from frozencal.backbones import from_timm as timm_models
from frozencal.backbones.checkpoints import (
    checked_state,
    config_of,
    misfit,
    read_checkpoint,
    strip_prefix,
    to_tensors,
)
from frozencal.backbones.encoder import Tower, block_taps, stage_taps
from frozencal.backbones.views import Preprocessing
from frozencal.backbones.weights import (
    OPEN_CLIP_NAMES,
    Weights,
    WeightsSpec,
    downloading,
    hub_folder,
    require_known,
    tokenizer_in,
)
from frozencal.errors import InputError
from frozencal.files import Record

_CONFIG = "open_clip_config.json"
_NO_TEXT = {"context_length": 1, "vocab_size": 1, "width": 1, "heads": 1, "layers": 1}
_FOREIGN_TEXT = ("hf_model_name", "tokenizer_type", "tokenizer_mode", "variable_text")


def fetch(spec: WeightsSpec, checkpoint: Path | None) -> Weights:
    model, tag = spec.model, spec.pretrained or ""
    is_published = checkpoint is None
    if is_published and model.startswith("hf-hub:"):
        checkpoint = hub_folder(model.removeprefix("hf-hub:"), spec.revision, OPEN_CLIP_NAMES)
    if saved := config_of(checkpoint, _CONFIG, OPEN_CLIP_NAMES):
        if "model_cfg" not in saved:
            raise InputError(
                f'The {_CONFIG} of {checkpoint} has no "model_cfg". Add the architecture.'
            )
        config, published = saved["model_cfg"], saved.get("preprocess_cfg", {})
    else:
        config, published = _built_in(model.replace("/", "-"), tag, checkpoint)
    if checkpoint is None:
        checkpoint = _download(f"{model} ({tag})", published, spec.revision)

    state = read_checkpoint(checkpoint, spec.prefix, OPEN_CLIP_NAMES)
    if tag == "openai" or "input_resolution" in state:  # only OpenAI's files have this entry
        _require_activation(model, config, "OpenAI's", quick_gelu=True)
    has_text = not foreign_text_setting(config) and any("token_embedding" in name for name in state)
    network = whole_model(config) if has_text else _image_only(config)
    if hasattr(network, "text"):
        state = convert_to_custom_text_state_dict(state)
    arrays = checked_state(network, strip_prefix(state, network, checkpoint), checkpoint, model)
    tokenizer = _tokenizer(config, checkpoint, may_download=is_published) if has_text else {}
    preprocessing = _preprocessing(config, published)
    size = timm_models.built_size(getattr(network.visual, "trunk", None))
    return Weights(
        "open_clip", model, config, preprocessing, arrays, tokenizer=tokenizer, built_size=size
    )


def build(weights: Weights, size: int) -> Tower:
    config = weights.architecture
    from_timm = bool(config["vision_cfg"].get("timm_model_name"))
    if not from_timm:
        config = config | {"vision_cfg": config["vision_cfg"] | {"image_size": size}}
    network = _image_only(config)
    state = to_tensors({k: v for k, v in weights.state.items() if k.startswith("visual.")})
    resize_pos_embed(state, network)
    if misfit(network, state):
        raise InputError(
            f"{weights.model} runs only at {weights.preprocessing.size} px. Remove `image_size`."
        )
    network.load_state_dict(state)
    visual: Any = network.visual
    if from_timm:
        timm_models.set_size(visual.trunk, weights, size)
        taps = timm_models.taps(visual.trunk)
    elif hasattr(visual, "transformer"):
        blocks = visual.transformer.resblocks
        if visual.attn_pool is not None:  # its final norm belongs to the pooler's output
            return Tower(visual, lambda x: visual(x)[0], block_taps(blocks, nn.Identity()))
        taps = block_taps(blocks, visual.ln_post, class_token_only=visual.pool_type == "tok")
    else:
        taps = stage_taps([visual.layer1, visual.layer2, visual.layer3, visual.layer4])
    return Tower(visual, visual, taps)


def foreign_text_setting(config: Record) -> str:
    """The setting that makes the text tower anything but open_clip's plain transformer, or ""."""
    if "text_cfg" not in config or "multimodal_cfg" in config:
        return "multimodal_cfg" if "multimodal_cfg" in config else "no text_cfg"
    text = config["text_cfg"]
    if text.get("text_arch", "clip") != "clip":
        return "text_arch"
    return next(filter(text.get, _FOREIGN_TEXT), "")


def whole_model(config: Record) -> Any:
    """Build the architecture with random weights, and without a download."""
    config = config | {"vision_cfg": config["vision_cfg"] | {"timm_model_pretrained": False}}
    kind = open_clip.CustomTextCLIP if config.pop("custom_text", False) else open_clip.CLIP
    return kind(**config)


def _image_only(config: Record) -> nn.Module:
    kept = {
        name: config[name] for name in ("embed_dim", "vision_cfg", "quick_gelu") if name in config
    }
    return nn.ModuleDict({"visual": whole_model(kept | {"text_cfg": _NO_TEXT}).visual})


def _tokenizer(config: Record, checkpoint: Path, *, may_download: bool) -> dict[str, bytes]:
    """The files of a Hugging Face tokenizer. CLIP's own comes with open_clip, and needs none."""
    repository = config["text_cfg"].get("hf_tokenizer_name")
    if not repository:
        return {}
    beside = tokenizer_in(checkpoint if checkpoint.is_dir() else checkpoint.parent)
    if beside or not may_download:
        return beside
    return tokenizer_in(hub_folder(repository, None, ["tokenizer_config.json"]))


def _built_in(model: str, tag: str, checkpoint: Path | None) -> tuple[Record, Record]:
    """Return the architecture, and what open_clip records about the weights called `tag`."""
    require_known("open_clip model", model, open_clip.list_models())
    config = open_clip.get_model_config(model)
    tags = open_clip.list_pretrained_tags_by_model(model)
    if not tag and checkpoint is None:
        choices = f"`pretrained` (one of {', '.join(tags)}) or " if tags else ""
        raise InputError(f"{model} names no weights. Set the backbone's {choices}`checkpoint`.")
    if not tag:
        return config, {}
    published = open_clip.get_pretrained_cfg(model, tag)
    if not published:
        require_known(f"`pretrained` tag of {model} called", tag, tags)
    _require_activation(model, config, f'The "{tag}"', published.get("quick_gelu", False))
    return config, published


def _require_activation(model: str, config: Record, whose: str, quick_gelu: bool) -> None:
    """open_clip only warns of this, and then computes wrong features."""
    if config.get("quick_gelu", False) != quick_gelu:
        right = f"{model}-quickgelu" if quick_gelu else model.removesuffix("-quickgelu")
        raise InputError(
            f"{whose} weights were trained with {'QuickGELU' if quick_gelu else 'GELU'}, which "
            f"{model} does not use: its features would be wrong. Set `model` to {right}."
        )


def _download(name: str, published: Record, revision: str | None) -> Path:
    if revision and published.get("hf_hub"):
        return hub_folder(published["hf_hub"].rpartition("/")[0], revision, OPEN_CLIP_NAMES)
    with downloading(name):
        return Path(open_clip.download_pretrained(published))


def _preprocessing(config: Record, published: Record) -> Preprocessing:
    published = asdict(PreprocessCfg()) | published
    size = config["vision_cfg"].get("image_size", 224)
    size = size if isinstance(size, int) else size[0]
    resize = {"shortest": "crop", "longest": "pad", "squash": "squash"}[published["resize_mode"]]
    return Preprocessing(
        size, size, published["interpolation"], published["mean"], published["std"], resize
    )
