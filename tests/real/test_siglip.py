"""Published SigLIP against transformers' own model. It is an 800 MB download, so it is opt-in."""

import os
import re

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import frozencal
from frozencal.backbones.encoder import load_encoder
from frozencal.backbones.weights import read_weights
from frozencal.prompting.prompts import load_text_tower
from tests.unit.backbones.tiny import store_weights
from tests.unit.prompting.reference import (
    NAMES,
    assert_near,
    check_gradient,
    check_text_features,
    transformers_reference,
)

MODEL = "google/siglip-base-patch16-224"

pytestmark = pytest.mark.skipif(
    not os.environ.get("FROZENCAL_TEST_SIGLIP"), reason="set FROZENCAL_TEST_SIGLIP=1 to run it"
)


def test_features_logits_and_gradients_are_transformers_own(tmp_path):
    weights = tmp_path / "weights"
    store_weights({"library": "transformers", "model": MODEL}, weights)
    model = transformers.AutoModel.from_pretrained(MODEL)
    processor = transformers.AutoProcessor.from_pretrained(MODEL, backend="pil")
    reference = transformers_reference(model, processor.tokenizer)
    random = np.random.default_rng(0)
    pictures = [
        Image.fromarray(random.integers(0, 256, (9, 9, 3), np.uint8)).resize(size)
        for size in [(32, 32), (330, 250)]
    ]
    pixels = processor.image_processor(pictures, return_tensors="pt")["pixel_values"]
    ids = reference.tokenize([f"a photo of a {name}." for name in NAMES])
    theirs = model(input_ids=ids, pixel_values=pixels)

    encoder = load_encoder(weights, {}, "cpu")
    images = encoder.encode(pictures)[:, : encoder.final_width]
    assert_near(images, theirs.vision_model_output.pooler_output, "image features")
    tower = load_text_tower(read_weights(weights), torch.device("cpu"))
    head = check_text_features(tower, reference)
    assert_near(head.logits(images), theirs.logits_per_image - model.logit_bias, "logits")
    for method, params in [("coop", {}), ("calshift", {"lambda1": 0.4, "lambda2": 0.4})]:
        check_gradient(tower, reference, torch.from_numpy(images), method, params)
    weights.unlink()


def test_the_examples_that_need_the_weights_run(request):
    def example(page):
        text = (request.config.rootpath / "docs" / page).read_text()
        return re.search(r"```py\n(.*?)```", text, re.S)[1]

    labels, random = np.repeat([0, 1], 8), np.random.default_rng(0)
    views = (random.normal(size=(2, 16, 768)) + labels[:, None] * 2 - 1).astype(np.float32)
    words = np.array(["cat", "dog"])[labels]

    probed = {"frozencal": frozencal, "embeddings": views[0], "labels": words}
    exec(example("python.md"), probed)
    assert list(probed["probe"].predict(views[1])) == list(words)

    prompted = {"views": views, "labels": labels, "names": ["cat", "dog"]}
    exec(example("prompting.md").replace("epochs=100", "epochs=2"), prompted)
    losses = prompted["coop"].extras["loss"]
    assert losses[0] > torch.nn.functional.cross_entropy(
        torch.from_numpy(prompted["logits"]), torch.from_numpy(labels)
    )
    clap = frozencal.fit_few_shot(
        views, labels, ["cat", "dog"], backbone="siglip_b16", method="clap"
    )
    assert list(clap.logits(views[0]).argmax(1)) == list(labels)
