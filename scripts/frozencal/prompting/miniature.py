"""A miniature CLIP for the demo, trained in seconds on images captioned with their class names.

A pretrained timm network stays frozen. Its projection and a small text tower are trained.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional

from frozencal.backbones.augmentation import augment
from frozencal.backbones.checkpoints import to_tensors
from frozencal.backbones.preprocessing import Preprocessing
from frozencal.backbones.stored import Weights, read_weights
from frozencal.data.images import open_image
from frozencal.data.manifest import Manifest, read_manifest
from frozencal.data.rows import select_rows
from frozencal.errors import InputError, did_you_mean
from frozencal.storage.files import PathLike, Record, atomic, write_text
from frozencal.training.devices import pick_device

# Training is brief and gentle: a tower pushed harder ignores all but the name, context included.
RECIPE = {
    "image_size": 64, "views": 1, "steps": 150, "batch_size": 128, "learning_rate": 3e-4, "seed": 0,
}  # fmt: skip
TEXT_TOWER = {"context_length": 32, "width": 128, "heads": 4, "layers": 2}
EMBEDDING = 128
LOGIT_SCALE = 100  # OpenAI's, for which CoOp's learning rate was chosen
PHRASES = ("{}.", "the number {}.", "a photo of a {}.", "a small picture of a handwritten {}.")


def train_miniature(
    manifest: PathLike,
    tower_weights: PathLike,
    output_dir: PathLike,
    *,
    template: str,
    recipe: Mapping[str, Any],
    device: str = "auto",
    threads: int = 1,
) -> None:
    """Train on the manifest's training rows, and save an ordinary open_clip checkpoint folder."""
    if unknown := sorted(recipe.keys() - RECIPE.keys()):
        raise InputError(
            f'A miniature\'s recipe has no key "{unknown[0]}"{did_you_mean(unknown[0], RECIPE)}. '
            f"Its keys are {', '.join(RECIPE)}."
        )
    recipe = {**RECIPE, **recipe}
    torch.set_num_threads(threads)
    torch.manual_seed(recipe["seed"])
    captioned = select_rows(read_manifest(manifest), splits=["train"])
    tower = read_weights(tower_weights)
    config = _architecture(tower, recipe["image_size"])
    model = open_clip.CLIP(**config, init_logit_scale=math.log(LOGIT_SCALE))
    model.to(pick_device(device)).eval()
    model.visual.trunk.load_state_dict(to_tensors(tower.state))
    # Words keep their random vectors: all but a few of the 49,408 would get no gradient anyway.
    for frozen in (model.visual.trunk, model.token_embedding):
        frozen.requires_grad_(False)

    size = recipe["image_size"]
    preprocessing = Preprocessing(**asdict(tower.preprocessing) | {"size": size, "scale_to": size})
    _align(model, _encode(model, captioned, preprocessing, recipe), captioned, template, recipe)

    folder = Path(output_dir)
    with atomic(folder / "open_clip_model.safetensors") as partial:
        save_file(model.cpu().state_dict(), partial)
    published = {key: getattr(preprocessing, key) for key in ("mean", "std", "interpolation")}
    saved = {"model_cfg": config, "preprocess_cfg": published}
    write_text(folder / "open_clip_config.json", json.dumps(saved, indent=1) + "\n")


def _architecture(tower: Weights, image_size: int) -> Record:
    if tower.library != "timm":
        raise InputError(
            f"A miniature's image tower must come from timm, and {tower.model} is from "
            f"{tower.library}. Set `image_tower` to a backbone such as resnet18."
        )
    vision = {
        "timm_model_name": tower.architecture["model_name"],
        "timm_proj": "linear",
        "timm_proj_bias": True,
        "image_size": image_size,
    }
    return {"embed_dim": EMBEDDING, "vision_cfg": vision, "text_cfg": TEXT_TOWER}


def _encode(
    model: Any, captioned: Manifest, preprocessing: Preprocessing, recipe: Mapping[str, Any]
) -> Tensor:
    """The frozen network's features of each image and its random crops, [1 + views, rows, width].

    Without the crops it would be confidently wrong on CoOp's, and CoOp would learn only to doubt.
    """
    random = np.random.default_rng(recipe["seed"])
    images = [*map(open_image, captioned.rows["image"], captioned.rows["row"])]
    shown = [preprocessing.fit(image) for image in images]
    shown += [augment(image, preprocessing.size, random) for image in images * recipe["views"]]
    mean, std = torch.tensor(preprocessing.mean), torch.tensor(preprocessing.std)
    features = [
        model.visual.trunk(((batch / 255 - mean) / std).permute(0, 3, 1, 2).to(model.logit_scale))
        for batch in torch.from_numpy(np.stack([*map(np.asarray, shown)])).split(64)
    ]
    return torch.cat(features).unflatten(0, (-1, len(images)))


def _align(
    model: Any, features: Tensor, captioned: Manifest, template: str, recipe: Mapping[str, Any]
) -> None:
    """Teach each image to pick its class's caption, in a phrasing that changes with every step."""
    tokenizer = open_clip.SimpleTokenizer(context_length=model.context_length)
    captions = [
        tokenizer([phrase.replace("{}", name) for name in captioned.class_names])
        for phrase in (template, *PHRASES)
    ]
    labels = torch.tensor(captioned.examples().labels, device=features.device)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimiser = torch.optim.Adam(trained, float(recipe["learning_rate"]))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, recipe["steps"])
    for step in range(recipe["steps"]):
        rows = torch.randperm(len(labels))[: recipe["batch_size"]]
        images = functional.normalize(
            model.visual.head(features[torch.randint_like(rows, len(features)), rows]), dim=1
        )
        texts = model.encode_text(captions[step % len(captions)].to(images.device), normalize=True)
        loss = functional.cross_entropy(model.logit_scale.exp() * images @ texts.T, labels[rows])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    print(f"trained on {len(labels)} captioned images; last loss {loss.item():.3f}")
