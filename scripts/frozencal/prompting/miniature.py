"""A miniature CLIP for the demo, trained in seconds on images captioned with their class names.

A pretrained timm network stays frozen. Its projection and a small text tower are trained.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import open_clip
import torch
from torch import Tensor
from torch.nn import functional

from frozencal.backbones.checkpoints import State, to_tensors
from frozencal.backbones.views import Preprocessing, augment
from frozencal.backbones.weights import Weights
from frozencal.data.images import open_image
from frozencal.data.manifest import Manifest, select_rows
from frozencal.devices import pick_device, repeatable
from frozencal.errors import InputError
from frozencal.files import Record
from frozencal.prompting.methods import MiniatureRecipe

TEXT_TOWER = {"context_length": 32, "width": 128, "heads": 4, "layers": 2}
EMBEDDING = 128
LOGIT_SCALE = 100  # OpenAI's, for which CoOp's learning rate was chosen
PHRASES = ("{}.", "the number {}.", "a photo of a {}.", "a small picture of a handwritten {}.")


@dataclass(frozen=True)
class TrainedMiniature:
    state: State
    config: Record  # what open_clip keeps in open_clip_config.json


def train_miniature(
    manifest: Manifest,
    tower: Weights,
    templates: Sequence[str],
    recipe: MiniatureRecipe,
    device: str = "auto",
) -> TrainedMiniature:
    """Train on the manifest's training rows, with `tower` as the frozen image network."""
    torch.manual_seed(recipe.seed)
    captioned = select_rows(manifest, splits=["train"])
    config = _architecture(tower, recipe.image_size)
    model = open_clip.CLIP(**config, init_logit_scale=math.log(LOGIT_SCALE))
    place = pick_device(device)
    model.to(place).eval()
    model.visual.trunk.load_state_dict(to_tensors(tower.state))
    # Words keep their random vectors: all but a few of the 49,408 would get no gradient anyway.
    for frozen in (model.visual.trunk, model.token_embedding):
        frozen.requires_grad_(False)

    size = recipe.image_size
    preprocessing = replace(tower.preprocessing, size=size, scale_to=size)
    with repeatable(place):
        features = _encode(model, captioned, preprocessing, recipe)
        _align(model, features, captioned, templates, recipe)
    published = {key: getattr(preprocessing, key) for key in ("mean", "std", "interpolation")}
    return TrainedMiniature(
        model.cpu().state_dict(), {"model_cfg": config, "preprocess_cfg": published}
    )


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
    model: Any, captioned: Manifest, preprocessing: Preprocessing, recipe: MiniatureRecipe
) -> Tensor:
    """The frozen network's features of each image and its random crops, [1 + views, rows, width].

    Without the crops it would be confidently wrong on CoOp's, and CoOp would learn only to doubt.
    """
    random = np.random.default_rng(recipe.seed)
    images = [
        open_image(image, row, captioned.rendering)
        for image, row in zip(captioned.rows["image"], captioned.rows["row"], strict=True)
    ]
    shown = [preprocessing.fit(image) for image in images]
    shown += [augment(image, preprocessing.size, random) for image in images * recipe.views]
    mean, std = torch.tensor(preprocessing.mean), torch.tensor(preprocessing.std)
    features = [
        model.visual.trunk(((batch / 255 - mean) / std).permute(0, 3, 1, 2).to(model.logit_scale))
        for batch in torch.from_numpy(np.stack([*map(np.asarray, shown)])).split(64)
    ]
    return torch.cat(features).unflatten(0, (-1, len(images)))


def _align(
    model: Any,
    features: Tensor,
    captioned: Manifest,
    templates: Sequence[str],
    recipe: MiniatureRecipe,
) -> None:
    """Teach each image to pick its class's caption, in a phrasing that changes with every step."""
    tokenizer = open_clip.SimpleTokenizer(context_length=model.context_length)
    captions = [
        tokenizer([phrase.replace("{}", name) for name in captioned.class_names])
        for phrase in (*templates, *PHRASES)
    ]
    labels = torch.tensor(captioned.examples().labels, device=features.device)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimiser = torch.optim.Adam(trained, recipe.learning_rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, recipe.steps)
    for step in range(recipe.steps):
        rows = torch.randperm(len(labels))[: recipe.batch_size]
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
