"""Seeded checkpoints that are small enough for any test."""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file

from frozencal.backbones.from_cifar import cifar_network
from frozencal.workflow.worker import run_stage

TINY_CLIP = {
    "embed_dim": 32,
    "quick_gelu": True,
    "vision_cfg": {"image_size": 32, "patch_size": 8, "width": 32, "head_width": 16, "layers": 2},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 2},
}


def store_weights(spec, output, checkpoint=None):
    run_stage(
        "store_weights",
        str(output),
        1,
        {"spec": spec, "checkpoint": checkpoint and str(checkpoint)},
    )


def write_tiny_clip(folder) -> Path:
    """A checkpoint folder for library open_clip: 32 px, with CLIP's real tokenizer."""
    import open_clip

    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = open_clip.CLIP(**TINY_CLIP)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": TINY_CLIP}))
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    return folder


def write_tiny_checkpoint(path, seed=0) -> Path:
    """A checkpoint for library cifar, model resnet8: 64 final and 32 middle features."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = cifar_network("resnet8", classes=10)
    save_file(network.state_dict(), path)
    return path
