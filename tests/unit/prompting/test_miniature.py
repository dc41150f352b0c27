import numpy as np
import open_clip
import pandas as pd
import pytest
import timm
import torch
from safetensors.torch import save_file

from frozencal.backbones.encoder import load_encoder
from frozencal.backbones.weights import read_weights
from frozencal.config.schema import Miniature
from frozencal.data.catalogue.digits import restyle
from frozencal.data.images import open_image
from frozencal.data.manifest import Manifest, write_manifest
from frozencal.errors import InputError
from frozencal.heads import Run
from frozencal.prompting.prompts import zero_shot_head
from frozencal.workflow.worker import run_stage
from tests.unit.backbones.tiny import store_weights
from tests.unit.prompting.plain import tower_in

TEMPLATE = "a photo of a {}."
RECIPE = {"image_size": 32, "steps": 25}


def test_a_miniature_learns_its_captions_and_loads_like_any_checkpoint(tmp_path):
    labels, store = np.arange(30) % 3, str(tmp_path / "colours.npy")
    noise = np.random.default_rng(0).integers(0, 50, (30, 8, 8, 3))
    np.save(store, (200 * np.eye(3)[labels, None, None] + noise).astype(np.uint8))
    rows = pd.DataFrame({"id": [*map(str, range(30))], "image": store, "row": range(30)})
    rows = rows.assign(label=labels, split=["train"] * 21 + ["test"] * 9)
    # Test rows must never be opened.
    rows.loc[rows["split"] == "test", "image"] = "absent.npy"
    names = ["red", "green", "blue"]
    manifest = Manifest(rows, names, names)
    write_manifest(tmp_path / "manifest", manifest)
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet").state_dict(), tmp_path / "cnn.safetensors")
    spec = {"library": "timm", "model": "test_resnet"}
    store_weights(spec, tmp_path / "tower", checkpoint=tmp_path / "cnn.safetensors")

    inputs = {"manifest": str(tmp_path / "manifest"), "tower_weights": str(tmp_path / "tower")}
    for folder, template in {"clip": TEMPLATE, "again": [TEMPLATE]}.items():
        arguments = inputs | {"template": template, "recipe": RECIPE}
        run_stage("train_miniature", str(tmp_path / folder), 1, arguments)
    for file in (tmp_path / "clip").iterdir():
        assert file.read_bytes() == (tmp_path / "again" / file.name).read_bytes()
    assert open_clip.create_model(f"local-dir:{tmp_path / 'clip'}").context_length == 32

    weights = tmp_path / "weights"
    store_weights({"library": "open_clip", "model": "mini"}, weights, checkpoint=tmp_path / "clip")
    state = read_weights(weights).state
    for name, array in read_weights(tmp_path / "tower").state.items():
        assert np.array_equal(state[f"visual.trunk.{name}"], array)
    encoder = load_encoder(weights, {})
    features = encoder.encode([open_image(store, row) for row in range(30)])
    head = zero_shot_head(tower_in(weights), names, [TEMPLATE], Run(method="zero_shot", seed=0))
    assert np.array_equal(head.logits(features[21:]).argmax(1), labels[21:])


def test_a_misspelt_recipe_key_is_refused():
    with pytest.raises(ValueError, match='did you mean "steps"'):
        Miniature(captions="digits", image_tower="resnet18", recipe={"step": 3})


def test_digits_turn_sideways_and_no_other_way():
    top_row = np.zeros((1, 8, 8), np.uint8)
    top_row[0, 0] = 255
    assert np.array_equal(restyle(top_row, "sideways"), top_row.transpose(0, 2, 1))
    with pytest.raises(InputError, match='did you mean "sideways"'):
        restyle(top_row, "sidewise")
