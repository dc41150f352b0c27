"""Backbones from transformers."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor

from frozencal.backbones.checkpoints import (
    State,
    pop_head,
    read_checkpoint,
    read_config,
    to_arrays,
    to_tensors,
    wrong_checkpoint,
)
from frozencal.backbones.encoder import Tower, block_taps, mean_token_taps, stage_taps
from frozencal.backbones.views import Preprocessing
from frozencal.backbones.weights import Weights, WeightsSpec, hub_folder, tokenizer_in
from frozencal.errors import InputError
from frozencal.files import Record

# Listed, because what `pooler_output` means differs by model: a ViT's may be an untrained layer.
_CLASSES = {
    "clip": "CLIPVisionModelWithProjection",
    "clip_vision_model": "CLIPVisionModelWithProjection",
    "convnext": "ConvNextModel",
    "convnextv2": "ConvNextV2Model",
    "deit": "DeiTModel",
    "dinov2": "Dinov2Model",
    "dinov2_with_registers": "Dinov2WithRegistersModel",
    "regnet": "RegNetModel",
    "resnet": "ResNetModel",
    "siglip": "SiglipVisionModel",  # SigLIP 2 at a fixed resolution has this type too
    "siglip_vision_model": "SiglipVisionModel",
    "siglip2": "Siglip2VisionModel",  # NaFlex
    "siglip2_vision_model": "Siglip2VisionModel",
    "vit": "ViTModel",
}
# The classifiers of the others read the mean of the tokens, alone or beside the class token.
_CLASSIFY_FINAL_FEATURE = ("convnext", "convnextv2", "deit", "regnet", "resnet", "vit")
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


def fetch(spec: WeightsSpec, checkpoint: Path | None) -> Weights:
    model, revision = spec.model, spec.revision
    source = checkpoint or hub_folder(model, revision)
    beside = source if source.is_dir() else source.parent

    def folder_with(*names: str) -> Path:
        is_saved = checkpoint is None or any((beside / name).is_file() for name in names)
        return beside if is_saved else hub_folder(model, revision, names)

    state = read_checkpoint(source, spec.prefix)
    if all(name.startswith("model.") for name in state):
        state = {name.removeprefix("model."): tensor for name, tensor in state.items()}
    config_file = folder_with("config.json") / "config.json"
    config = read_config(config_file)
    if config.get("model_type") not in _CLASSES:
        raise InputError(
            f'{model} is of type "{config.get("model_type")}". From transformers, frozencal runs '
            f"{', '.join(_CLASSES)}. Most other vision models are in timm."
        )
    head = None
    if config["model_type"] in _CLASSIFY_FINAL_FEATURE:
        head = pop_head(dict(state), "classifier.1") or pop_head(dict(state), "classifier")
    _image_network(config, dict(state), checkpoint or model, model)
    preprocessing = _preprocessing(_processor_settings(folder_with(*_PROCESSOR_FILES)))
    tokenizer = tokenizer_in(config_file.parent) if "logit_scale" in state else {}
    # The checkpoint's own names are kept: every release reads those, but renames its modules.
    return Weights("transformers", model, config, preprocessing, to_arrays(state), head, tokenizer)


def build(weights: Weights, size: int) -> Tower:
    network = _image_network(
        weights.architecture, to_tensors(weights.state), "Its file", weights.model
    )
    kind = network.config.model_type
    if stages := getattr(getattr(network, "encoder", None), "stages", None):
        return Tower(network, lambda x: network(x).pooler_output.flatten(1), stage_taps(stages))

    # DINOv2 always interpolates its positions; the others must be asked.
    asked = {} if kind.startswith("dinov2") else {"interpolate_pos_encoding": True}
    blocks = blocks_of(network)
    if kind.startswith("siglip"):
        return _siglip_tower(network)
    is_clip = kind == "clip_vision_model"

    def pooled(pixels: Tensor) -> Tensor:
        output = network(pixels, **asked)
        return output.image_embeds if is_clip else output.last_hidden_state[:, 0]

    norm = network.vision_model.post_layernorm if is_clip else network.layernorm
    return Tower(network, pooled, block_taps(blocks, norm, class_token_only=True))


def blocks_of(network: Any) -> Any:
    return next(part for part in network.modules() if isinstance(part, torch.nn.ModuleList))


def _siglip_tower(network: Any) -> Tower:
    def pooled(pixels: Tensor) -> Tensor:
        if network.config.model_type == "siglip_vision_model":
            return network(pixels, interpolate_pos_encoding=True).pooler_output
        # NaFlex takes each image as a list of patches, with the shape of their grid.
        side = network.config.patch_size
        grid = pixels.unfold(2, side, side).unfold(3, side, side).permute(0, 2, 3, 4, 5, 1)
        patches = grid.flatten(3).flatten(1, 2)
        shapes = torch.tensor(grid.shape[1:3]).expand(len(grid), 2)
        return network(patches, torch.ones_like(patches[..., 0]), shapes).pooler_output

    norm = next(part for name, part in network.named_modules() if name.endswith("post_layernorm"))
    return Tower(network, pooled, mean_token_taps(blocks_of(network), norm))


def _image_network(config: Record, state: State, source: object, model: str) -> Any:
    kind = config["model_type"]
    if kind == "clip":
        config = config["vision_config"] | {"projection_dim": config.get("projection_dim", 512)}
    elif kind in ("siglip", "siglip2"):
        config = config.get("vision_config", {})
    typed = getattr(transformers, _CLASSES[kind]).config_class.from_dict(dict(config))
    options = {"add_pooling_layer": False} if kind in ("vit", "deit") else {}
    return load_network(_CLASSES[kind], typed, state, source, model, **options)


@contextmanager
def quietly() -> Iterator[None]:
    """Unused heads are expected, and tensors that are missing are refused here."""
    logging = transformers.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


@quietly()
def load_network(
    class_name: str, config: Any, state: State, source: object, model: str, **options: bool
) -> Any:
    """Build one of transformers' classes from `state`, which must fill it and may hold more."""
    network, report = getattr(transformers, class_name).from_pretrained(
        None,
        config=config,
        state_dict=state,
        dtype=torch.float32,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
        **options,
    )
    unfilled = {*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])}
    if unfilled := {name for name in unfilled if not name.endswith("num_batches_tracked")}:
        raise wrong_checkpoint(source, model, f"nothing in it fits {min(unfilled)}")
    return network


@quietly()
def _processor_settings(folder: Path) -> Record:
    """Only the library knows which file counts, and each processor's defaults."""
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"transformers cannot read the preprocessing in {folder} ({cause}). "
            "Save it there with image_processor.save_pretrained(folder)."
        ) from error
    return dict(processor.to_dict())


def _preprocessing(published: Record) -> Preprocessing:
    def side(size: Record) -> int:
        return size.get("shortest_edge") or size["height"]

    if "max_num_patches" in published:  # NaFlex, which gets the largest square that it allows
        given = {"height": math.isqrt(published["max_num_patches"]) * published["patch_size"]}
    else:
        given = published["size"]
    size = scale_to = side(given)
    keeps_aspect = "shortest_edge" in given
    if "crop_pct" in published:  # ConvNeXt's and ResNet's processor, which crops below 384 px
        keeps_aspect = size < 384
        scale_to = int(size / (published["crop_pct"] or 0.875)) if keeps_aspect else size
    elif published.get("do_center_crop"):
        size = side(published["crop_size"])
    normalises = published.get("do_normalize")
    return Preprocessing(
        size,
        scale_to,
        Image.Resampling(published["resample"]).name.lower(),
        list(published["image_mean"]) if normalises else [0.0] * 3,
        list(published["image_std"]) if normalises else [1.0] * 3,
        "crop" if keeps_aspect else "squash",
    )
