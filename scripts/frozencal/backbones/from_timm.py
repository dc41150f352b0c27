"""Backbones from timm."""

import math
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import timm

from frozencal.backbones.checkpoints import (
    State,
    checked_state,
    misfit,
    pop_head,
    read_checkpoint,
    read_config,
    strip_prefix,
    to_tensors,
)
from frozencal.backbones.encoder import Taps, Tower, block_taps, mean_token_taps, stage_taps
from frozencal.backbones.views import Preprocessing
from frozencal.backbones.weights import Weights, WeightsSpec, downloading, hub_folder, require_known
from frozencal.errors import InputError
from frozencal.files import Record


def fetch(spec: WeightsSpec, checkpoint: Path | None) -> Weights:
    model = spec.model
    name = model.removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("timm/")
    if spec.pretrained:
        name = f"{name}.{spec.pretrained}"
    if checkpoint is None and "/" in name:
        checkpoint = hub_folder(name, spec.revision)
    saved: Record = {}
    if checkpoint is not None and (checkpoint / "config.json").is_file():
        saved = read_config(checkpoint / "config.json")
    name = saved.get("architecture", name)
    tagged = "." in name
    require_known("timm model", name, timm.list_pretrained() if tagged else timm.list_models())

    state = (
        read_checkpoint(checkpoint, spec.prefix) if checkpoint else _download(name, spec.revision)
    )
    arguments = {
        "model_name": name,
        **saved.get("model_args", {}),
        **spec.arguments,
        "num_classes": 0,
    }
    network = _create(arguments)
    state = strip_prefix(state, network, checkpoint or name)
    if trained_size := _other_trained_size(network, state):
        arguments["img_size"] = trained_size
        network = _create(arguments)
    published = network.pretrained_cfg | saved.get("pretrained_cfg", {})
    classifiers = published["classifier"] or "head"
    names = [classifiers] if isinstance(classifiers, str) else classifiers
    heads = [pop_head(state, classifier) for classifier in names]
    state = _in_timm_names(network, state)
    arrays = checked_state(network, state, checkpoint or name, name)
    return Weights("timm", model, arguments, _preprocessing(name, published), arrays, heads[0])


def build(weights: Weights, size: int) -> Tower:
    network: Any = timm.create_model(**weights.architecture)
    network.load_state_dict(to_tensors(weights.state))
    set_size(network, size)

    def pooled(pixels: Any) -> Any:
        return network.forward_head(network.forward_features(pixels), pre_logits=True)

    return Tower(network, pooled, taps(network))


def set_size(network: Any, size: int) -> None:
    """Interpolate a transformer's positions. A CNN takes any size as it is."""
    if hasattr(network, "set_input_size"):
        network.set_input_size(img_size=(size, size))


def taps(network: Any) -> Taps:
    if hasattr(network, "blocks") and hasattr(network, "num_prefix_tokens"):
        norms = [getattr(network, name, None) for name in ("norm", "fc_norm")]
        norm: Any = next((n for n in norms if hasattr(n, "weight")), lambda tokens: tokens)
        if getattr(network, "cls_token", None) is None:
            return mean_token_taps(network.blocks, norm)
        plain = type(network) is timm.models.VisionTransformer and network.global_pool == "token"
        return block_taps(network.blocks, norm, class_token_only=plain)
    # What is reduced less than four times is the stem.
    stages = [
        network.get_submodule(stage["module"])
        for stage in getattr(network, "feature_info", [])
        if stage["reduction"] >= 4
    ]
    if not stages:
        raise InputError(
            f"timm lists no stages for {type(network).__name__}, so it has no middle feature. "
            "Choose another model, or give its features as a dataset."
        )
    return stage_taps(stages, channels_last=getattr(network, "output_fmt", "") == "NHWC")


def _create(arguments: Record) -> Any:
    try:
        return timm.create_model(**arguments)
    except (TypeError, ValueError, AssertionError) as error:  # how timm refuses an argument
        raise InputError(
            f"timm cannot build {arguments['model_name']} ({type(error).__name__}: {error}). "
            "Correct the backbone's `arguments`."
        ) from error


def _download(name: str, revision: str | None) -> State:
    published: Any = timm.get_pretrained_cfg(name)
    if published is None or not published.has_weights:
        raise InputError(f"timm publishes no weights for {name}. Set the backbone's `checkpoint`.")
    pinned = {"hf_hub_id": f"{published.hf_hub_id}@{revision}"} if revision else None
    with downloading(name):
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=pinned).state_dict()


def _other_trained_size(network: Any, state: State) -> int | None:
    """The input size of a ViT that was tuned at another than its architecture's own."""
    if type(network) is not timm.models.VisionTransformer or "pos_embed" not in state:
        return None
    size = math.isqrt(state["pos_embed"].shape[1]) * network.patch_embed.patch_size[0]
    return None if size == network.patch_embed.img_size[0] else size


def _in_timm_names(network: Any, state: State) -> State:
    """Let timm translate a checkpoint from the model's original authors, where it can."""
    translate = getattr(sys.modules[type(network).__module__], "checkpoint_filter_fn", None)
    if translate and misfit(network, state):
        with suppress(Exception):  # another architecture's weights, which the caller reports
            return dict(translate(dict(state), network))
    return state


def _preprocessing(name: str, published: Record) -> Preprocessing:
    size = published["input_size"][-1]
    scale_to = math.floor(size / published["crop_pct"])
    if "dinov2" in name:  # timm records the 518 px of pretraining; DINOv2 is evaluated at 224
        size, scale_to = 224, 256
    resize = {"squash": "squash", "border": "pad"}.get(published.get("crop_mode", ""), "crop")
    return Preprocessing(
        size, scale_to, published["interpolation"], published["mean"], published["std"], resize
    )
