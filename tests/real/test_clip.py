"""OpenAI's CLIP against open_clip's own model. The two are a 1 GB download, so they are opt-in."""

import os
from dataclasses import replace

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image

from frozencal.backbones.encoder import load_encoder
from frozencal.backbones.weights import read_weights
from frozencal.prompting.prompts import load_text_tower
from tests.unit.backbones.tiny import store_weights
from tests.unit.prompting.reference import (
    NAMES,
    Reference,
    assert_near,
    check_gradient,
    check_text_features,
)

pytestmark = pytest.mark.skipif(
    not os.environ.get("FROZENCAL_TEST_CLIP"), reason="set FROZENCAL_TEST_CLIP=1 to run it"
)


@pytest.mark.parametrize("name", ["ViT-B-16-quickgelu", "RN50-quickgelu"])
def test_features_logits_and_gradients_are_open_clips_own(tmp_path, name):
    weights = tmp_path / "weights"
    store_weights({"library": "open_clip", "model": name, "pretrained": "openai"}, weights)
    model, _, preprocess = open_clip.create_model_and_transforms(name, pretrained="openai")
    model.eval().requires_grad_(False)
    scale = model.logit_scale.exp()
    reference = Reference(
        open_clip.get_tokenizer(name), model.encode_text, model.token_embedding, scale
    )
    random = np.random.default_rng(0)
    pictures = [
        Image.fromarray(random.integers(0, 256, (9, 9, 3), np.uint8)).resize(size)
        for size in [(32, 32), (336, 224)]
    ]
    theirs = model.encode_image(torch.stack([preprocess(each) for each in pictures]))

    encoder = load_encoder(weights, {}, "cpu")
    images = encoder.encode(pictures)[:, : encoder.final_width]
    assert_near(images, theirs, "image features")
    tower = load_text_tower(read_weights(weights), torch.device("cpu"))
    head = check_text_features(tower, reference)
    texts = model.encode_text(reference.tokenize([f"a photo of a {n}." for n in NAMES]), True)
    assert_near(
        head.logits(images), scale * theirs / theirs.norm(dim=1, keepdim=True) @ texts.T, "logits"
    )
    check_gradient(tower, reference, torch.from_numpy(images), "coop", {})

    # Float32 rounds the Fisher term's second derivative by about the tolerance itself.
    model.double()
    exact = {key: value.double() for key, value in tower.weights.items()}
    tower = replace(tower, weights=exact, words=exact["token_embedding.weight"])
    penalties = {"lambda1": 0.4, "lambda2": 0.4}
    check_gradient(tower, reference, torch.from_numpy(images).double(), "calshift", penalties)
    weights.unlink()
