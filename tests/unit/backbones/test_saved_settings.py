"""What the libraries record beside their weights decides how a network is built."""

import json
from dataclasses import replace

import numpy as np
import open_clip
import pytest
import timm
import torch
import transformers
from safetensors.torch import save_file

from frozencal.arrays import read_arrays, write_arrays
from frozencal.backbones import from_timm
from frozencal.backbones.encoder import load_encoder
from frozencal.backbones.views import Preprocessing
from frozencal.backbones.weights import WeightsSpec, fetch_weights, load_library, write_weights
from frozencal.errors import InputError
from tests.unit.backbones.tiny import TINY_CLIP, write_tiny_clip

OPENAI = "vit_base_patch32_clip_224.openai"
SMALL_CLIP = {"depth": 1, "embed_dim": 24}
SWIN = "swinv2_tiny_window16_256"
SMALL_SWIN = {"embed_dim": 6, "depths": [2, 1, 1, 1], "num_heads": [1] * 4}
SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
VISION = SMALL | {"patch_size": 8, "image_size": 32}


@pytest.fixture(autouse=True)
def _seeded_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def fetch(library, model, checkpoint=None, **arguments):
    return fetch_weights(WeightsSpec(library, model, arguments=arguments), checkpoint)


def saved(network, folder, config=None):
    save_file(network.state_dict(), folder / "model.safetensors")
    if config:
        (folder / "config.json").write_text(json.dumps(config))
    return folder


def computes_as(weights, network):
    size = weights.preprocessing.size
    tower, pixels = (
        load_library(weights.library).build(weights, size),
        torch.randn(2, 3, size, size),
    )
    tower.network.eval()
    return torch.allclose(tower.features(pixels)[0], network.eval()(pixels), atol=1e-6)


@pytest.fixture
def clip_towers():
    """The same weights with each activation."""
    gelu = timm.create_model(OPENAI, num_classes=0, **SMALL_CLIP)
    gelu.blocks[0].mlp.fc1.weight.mul_(20)
    quick = timm.create_model("vit_base_patch32_clip_quickgelu_224", num_classes=0, **SMALL_CLIP)
    quick.load_state_dict(gelu.state_dict())
    return {"gelu": gelu, "quick_gelu": quick}


@pytest.mark.parametrize(
    ("model", "activation"),
    [
        (OPENAI, "quick_gelu"),
        (f"hf-hub:timm/{OPENAI}", "quick_gelu"),
        ("vit_base_patch32_clip_224.metaclip_400m", "quick_gelu"),
        ("vit_base_patch32_clip_quickgelu_224.openai", "quick_gelu"),
        ("vit_base_patch32_clip_224.laion2b", "gelu"),
        ("vit_base_patch32_clip_224.openai_ft_in1k", "gelu"),
    ],
)
def test_published_clip_towers_get_their_own_activation(
    monkeypatch, clip_towers, model, activation
):
    monkeypatch.setattr(from_timm, "_download", lambda *_: clip_towers["gelu"].state_dict())
    weights = fetch("timm", model, **SMALL_CLIP)
    assert [name for name, each in clip_towers.items() if computes_as(weights, each)] == [
        activation
    ]


@pytest.mark.parametrize(
    ("model", "config"),
    [
        (OPENAI, None),
        ("mine", {"architecture": OPENAI.split(".")[0], "pretrained_cfg": {"tag": "openai"}}),
    ],
)
def test_a_checkpoint_of_such_a_tower_must_name_its_activation(
    tmp_path, clip_towers, model, config
):
    folder = saved(clip_towers["gelu"], tmp_path, config)
    with pytest.raises(InputError, match="act_layer: quick_gelu"):
        fetch("timm", model, folder, **SMALL_CLIP)
    for name, network in clip_towers.items():
        assert computes_as(fetch("timm", model, folder, act_layer=name, **SMALL_CLIP), network)


def test_a_stored_tower_keeps_the_activation_that_it_was_stored_with(tmp_path, clip_towers):
    weights = fetch(
        "timm", OPENAI, saved(clip_towers["gelu"], tmp_path), act_layer="gelu", **SMALL_CLIP
    )
    earlier = replace(weights, architecture={"model_name": OPENAI, "num_classes": 0, **SMALL_CLIP})
    assert computes_as(earlier, clip_towers["gelu"])


@pytest.mark.parametrize("given", ["", "model.safetensors"])
@pytest.mark.parametrize("is_flat", [True, False])
def test_a_timm_config_is_read_as_timm_reads_it(tmp_path, is_flat, given):
    own = {"input_size": [3, 96, 96], "crop_pct": 0.75, "mean": [0.1] * 3, "std": [0.2] * 3}
    own["interpolation"] = "nearest"
    config = {"architecture": "test_resnet"} | (own if is_flat else {"pretrained_cfg": own})
    folder = saved(timm.create_model("test_resnet"), tmp_path, config)
    assert timm.create_model(f"local-dir:{folder}").pretrained_cfg["mean"] == [0.1] * 3
    found = fetch("timm", "test_resnet", folder / given).preprocessing
    assert found == Preprocessing(96, 128, "nearest", [0.1] * 3, [0.2] * 3)


def test_an_open_clip_config_counts_beside_its_weights_file(tmp_path):
    file = write_tiny_clip(tmp_path) / "open_clip_model.safetensors"
    config = {"model_cfg": TINY_CLIP, "preprocess_cfg": {"mean": [0.1] * 3}}
    (tmp_path / "open_clip_config.json").write_text(json.dumps(config))
    assert fetch("open_clip", "ViT-B-16", file).preprocessing.mean == [0.1] * 3


@pytest.mark.parametrize("name", ["test_vit", "vit_small_patch14_dinov2"])
def test_a_transformer_runs_at_the_size_that_it_was_tuned_at(tmp_path, name):
    shrunk = {"depth": 1, "embed_dim": 12}
    network = timm.create_model(name, img_size=112, num_classes=0, **shrunk)
    weights = fetch("timm", name, saved(network, tmp_path), **shrunk)
    assert weights.preprocessing.size == 112
    assert computes_as(weights, network)


@pytest.fixture
def shrinking_windows(monkeypatch):
    """As in timm 1.0.30, whose default makes a window an eighth of the grid at any size."""
    swin = timm.models.SwinTransformerV2
    resize = swin.set_input_size
    monkeypatch.setattr(swin, "set_input_size", lambda *a, **k: resize(*a, **k, window_ratio=8))


@pytest.mark.usefixtures("shrinking_windows")
def test_a_swin_keeps_its_windows_unless_an_earlier_release_stored_it(tmp_path):
    network = timm.create_model(SWIN, num_classes=0, **SMALL_SWIN)
    weights = fetch("timm", SWIN, saved(network, tmp_path), **SMALL_SWIN)
    write_weights(tmp_path / "now", weights)
    arrays, metadata = read_arrays(tmp_path / "now", "weights")
    del metadata["built_size"]
    write_arrays(tmp_path / "earlier", "weights", arrays, metadata)
    for name, side in [("now", 16), ("earlier", 8)]:
        built = load_encoder(tmp_path / name, {}, "cpu").tower.network
        assert built.layers[0].blocks[0].window_size == (side, side)


@pytest.mark.usefixtures("shrinking_windows")
def test_so_does_a_swin_inside_open_clip(tmp_path, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda *a, **k: create(*a, **k | SMALL_SWIN))
    config = TINY_CLIP | {"vision_cfg": {"timm_model_name": SWIN, "image_size": 256}}
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    weights = fetch("open_clip", "mine", saved(open_clip.CLIP(**config), tmp_path))
    trunk = load_library("open_clip").build(weights, 256).network.trunk
    assert trunk.layers[0].blocks[0].window_size == (16, 16)


def test_a_processor_saved_with_its_tokenizer_is_the_one_used(tmp_path):
    config = transformers.CLIPConfig(vision_config=VISION, text_config=SMALL | {"vocab_size": 9})
    transformers.CLIPModel(config).save_pretrained(tmp_path)
    images = transformers.CLIPImageProcessor(
        size={"shortest_edge": 40}, crop_size=32, image_mean=[0.1] * 3, image_std=[0.2] * 3
    )
    transformers.CLIPProcessor(images, transformers.CLIPTokenizer()).save_pretrained(tmp_path)
    assert not (tmp_path / "preprocessor_config.json").exists()
    expected = Preprocessing(32, 40, "bicubic", [0.1] * 3, [0.2] * 3)
    assert fetch("transformers", "mine", tmp_path).preprocessing == expected
    transformers.CLIPImageProcessor().save_pretrained(tmp_path)  # the library passes this over
    assert fetch("transformers", "mine", tmp_path).preprocessing == expected


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ({"feature_extractor_type": "CLIPFeatureExtractor"}, (224, 32, "bicubic", 0.48, "crop")),
        ({"image_processor_type": "ViTImageProcessor"}, (32, 32, "bilinear", 0.5, "squash")),
        ({"image_processor_type": "ConvNextImageProcessor"}, (32, 36, "bicubic", 0.5, "crop")),
    ],
)
def test_what_a_processors_file_leaves_out_is_its_own_default(tmp_path, written, expected):
    transformers.ViTModel(transformers.ViTConfig(**VISION)).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(written | {"size": 32}))
    found = fetch("transformers", "mine", tmp_path).preprocessing
    mean = round(found.mean[0], 2)
    assert (found.size, found.scale_to, found.interpolation, mean, found.resize) == expected


@pytest.mark.parametrize(
    ("kind", "config", "is_a_start"),
    [
        ("Siglip", {"vision_config": VISION}, False),
        ("Dinov2", VISION, False),
        ("ViT", VISION, True),
        ("DeiT", VISION, True),
        ("ConvNext", {"hidden_sizes": [4] * 4, "depths": [1] * 4}, True),
        ("ConvNextV2", {"hidden_sizes": [4] * 4, "depths": [1] * 4}, True),
        ("ResNet", {"hidden_sizes": [8] * 2, "depths": [1] * 2}, True),
        ("RegNet", {"hidden_sizes": [8] * 2, "depths": [1] * 2, "groups_width": 4}, True),
    ],
)
def test_a_classifier_is_kept_only_if_it_reads_the_final_feature(
    tmp_path, kind, config, is_a_start
):
    config = getattr(transformers, f"{kind}Config")(**config)
    network = getattr(transformers, f"{kind}ForImageClassification")(config).eval()
    network.save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size=32).save_pretrained(tmp_path)
    weights = fetch("transformers", "mine", tmp_path)
    assert (weights.head is not None) == is_a_start
    if is_a_start:
        pixels = torch.randn(2, 3, 32, 32)
        final = load_library("transformers").build(weights, 32).features(pixels)[0].numpy()
        weight, bias = weights.head
        np.testing.assert_allclose(final @ weight.T + bias, network(pixels).logits, atol=1e-5)


def test_one_of_a_distilled_networks_two_classifiers_is_no_start(tmp_path):
    name, shrunk = "deit_tiny_distilled_patch16_224", {"depth": 1, "embed_dim": 12}
    folder = saved(timm.create_model(name, **shrunk), tmp_path)
    assert fetch("timm", name, folder, **shrunk).head is None


def test_loading_leaves_the_librarys_logging_as_it_was(tmp_path):
    transformers.ViTModel(transformers.ViTConfig(**VISION)).save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size=32).save_pretrained(tmp_path)
    transformers.logging.set_verbosity_warning()
    fetch("transformers", "mine", tmp_path)
    assert transformers.logging.get_verbosity() == transformers.logging.WARNING
