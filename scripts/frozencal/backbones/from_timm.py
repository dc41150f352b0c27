"""Backbones from timm."""

import math
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import timm

from frozencal.backbones.checkpoints import (
    State,
    checked_state,
    config_of,
    misfit,
    pop_head,
    read_checkpoint,
    strip_prefix,
    to_tensors,
)
from frozencal.backbones.encoder import Taps, Tower, block_taps, mean_token_taps, stage_taps
from frozencal.backbones.views import Preprocessing
from frozencal.backbones.weights import Weights, WeightsSpec, downloading, hub_folder, require_known
from frozencal.errors import InputError
from frozencal.files import Record

_DINOV2_PRETRAINING_SIZE = 518


def fetch(spec: WeightsSpec, checkpoint: Path | None) -> Weights:
    model = spec.model
    name = model.removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("timm/")
    if spec.pretrained:
        name = f"{name}.{spec.pretrained}"
    if checkpoint is None and "/" in name:
        checkpoint = hub_folder(name, spec.revision)
    saved = config_of(checkpoint, "config.json")
    if "architecture" not in saved:  # another program's
        saved = {}
    name = saved.get("architecture", name)
    tagged = "." in name
    require_known("timm model", name, timm.list_pretrained() if tagged else timm.list_models())
    arguments = {
        "model_name": name,
        **(saved.get("model_args") or {}),
        **spec.arguments,
        "num_classes": 0,
    }
    published = _published(name, saved)
    arguments |= _activation(arguments, published, checkpoint)

    state = (
        read_checkpoint(checkpoint, spec.prefix) if checkpoint else _download(name, spec.revision)
    )
    network = _create(arguments)
    state = strip_prefix(state, network, checkpoint or name)
    if trained_size := _other_trained_size(network, state):
        arguments["img_size"] = trained_size
        network = _create(arguments)
    published = network.pretrained_cfg | published
    classifiers = published["classifier"] or "head"
    names = [classifiers] if isinstance(classifiers, str) else classifiers
    heads = [pop_head(state, classifier) for classifier in names]
    state = _in_timm_names(network, state)
    arrays = checked_state(network, state, checkpoint or name, name)
    # A distilled network's logits come from two classifiers, which may each read their own token.
    head = heads[0] if len(heads) == 1 else None
    preprocessing = _preprocessing(name, published, arguments.get("img_size"))
    return Weights(
        "timm", model, arguments, preprocessing, arrays, head, built_size=built_size(network)
    )


def build(weights: Weights, size: int) -> Tower:
    network: Any = timm.create_model(**weights.architecture)
    network.load_state_dict(to_tensors(weights.state))
    set_size(network, weights, size)

    def pooled(pixels: Any) -> Any:
        return network.forward_head(network.forward_features(pixels), pre_logits=True)

    return Tower(network, pooled, taps(network))


def built_size(network: Any) -> int | None:
    """The side of the square input that a transformer was laid out for."""
    sides = getattr(getattr(network, "patch_embed", None), "img_size", None)
    return sides[0] if isinstance(sides, tuple) and sides[0] == sides[1] else None


def set_size(network: Any, weights: Weights, size: int) -> None:
    """Interpolate a transformer's positions. A CNN takes any size as it is."""
    # timm 1.0.30 would change a Swin's windows even at its own size.
    if size != weights.built_size and hasattr(network, "set_input_size"):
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


def _published(name: str, saved: Record) -> Record:
    """What timm lists about these weights, overruled by their own config.json."""
    own = saved.get("pretrained_cfg", saved)  # an older file is flat
    if (tagged := f"{name}.{own.get('tag')}") in timm.list_pretrained():
        name = tagged
    listed = timm.get_pretrained_cfg(name)
    given = {key: value for key, value in own.items() if value is not None}
    return (listed.to_dict() if listed else {}) | given


def _activation(arguments: Record, published: Record, checkpoint: Path | None) -> Record:
    """timm builds some CLIP towers with GELU, and only notes that they had QuickGELU."""
    name = arguments["model_name"]
    is_chosen = "act_layer" in arguments or "quickgelu" in name
    if is_chosen or "quickgelu" not in str(published.get("notes")).lower():
        return {}
    if checkpoint:
        raise InputError(
            f"{checkpoint} does not say which activation it needs: the published weights of {name} "
            "were trained with QuickGELU, but timm builds and tunes them with GELU. Set the "
            "backbone's `arguments` to {act_layer: quick_gelu} for the published weights, or to "
            "{act_layer: gelu} for weights that were tuned under this name."
        )
    return {"act_layer": "quick_gelu"}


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


def _preprocessing(name: str, published: Record, built_at: int | list[int] | None) -> Preprocessing:
    """`built_at` is timm's `img_size`, which a network that was tuned at another size has."""
    size = listed = published["input_size"][-1]
    share_kept = published["crop_pct"]
    if "dinov2" in name and size == _DINOV2_PRETRAINING_SIZE:  # it is evaluated at 224
        size, share_kept = 224, 224 / 256
    if built_at and (side := int(np.max(built_at))) != listed:
        size = side
    scale_to = math.floor(size / share_kept)
    resize = {"squash": "squash", "border": "pad"}.get(published.get("crop_mode", ""), "crop")
    return Preprocessing(
        size, scale_to, published["interpolation"], published["mean"], published["std"], resize
    )
