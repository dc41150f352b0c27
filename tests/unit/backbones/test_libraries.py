"""Each library's stored backbone against that library's own preprocessing and forward pass."""

import json

import numpy as np
import open_clip
import pytest
import timm
import torch
import torchvision
import transformers
import yaml
from safetensors.torch import save_file
from torchvision import transforms

from frozencal.backbones.encoder import load_encoder
from frozencal.backbones.weights import read_weights
from frozencal.config.schema import Backbone
from frozencal.errors import InputError
from tests.unit.backbones.tiny import TINY_CLIP, store_weights, write_tiny_clip
from tests.unit.prompting.plain import tower_in

SMALL = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2, "patch_size": 8}


@pytest.fixture(autouse=True)
def _seeded_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def store(tmp_path):
    def write(library, model, checkpoint=None, **spec):
        if isinstance(checkpoint, torch.nn.Module):
            torch.save(checkpoint.state_dict(), tmp_path / "saved.pt")
            checkpoint = tmp_path / "saved.pt"
        spec |= {"library": library, "model": model}
        store_weights(spec, tmp_path / "weights", checkpoint=checkpoint)
        return tmp_path / "weights"

    return write


def check(weights, pictures, transform, reference, **options):
    """`reference` maps a batch to its final and middle features."""
    encoder = load_encoder(weights, options, "cpu")
    mean, std = (encoder.preprocessing[name] for name in ("mean", "std"))
    ours = transforms.Compose([encoder.fit, transforms.ToTensor(), transforms.Normalize(mean, std)])
    batch = torch.stack([ours(picture) for picture in pictures])
    if transform:
        difference = (batch - torch.stack([transform(picture) for picture in pictures])).abs()
        assert difference.mean() < 1e-3
    final, middle = reference(batch)
    assert encoder.final_width == final.shape[1]
    taps, tokens = encoder.tower.taps, []
    for layer in taps.layers[-1].modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_hook(lambda _, __, output: tokens.append(output.shape[1]))
    found = np.hsplit(encoder.encode(pictures), [encoder.final_width])
    if taps.class_token_only:  # attention's output projection, and both layers of the MLP
        assert tokens[-3:] == [1, 1, 1]
    for part, expected in zip(found, (final, middle), strict=True):
        np.testing.assert_allclose(part, expected, atol=1e-4 * expected.abs().max().item())


def timm_transform(network):
    return timm.data.create_transform(**timm.data.resolve_model_data_config(network))


@pytest.mark.parametrize(("middle", "index"), [(None, -2), (1, -4)])
def test_timm_cnn_with_a_tuned_head(store, pictures, middle, index):
    network = timm.create_model("test_resnet", num_classes=3).eval()

    def reference(batch):
        last, stages = network.forward_intermediates(batch)
        return last.mean((2, 3)), stages[index].mean((2, 3))

    weights = store("timm", "test_resnet", network)
    check(weights, pictures, timm_transform(network), reference, middle=middle)
    np.testing.assert_array_equal(read_weights(weights).head[0], network.fc.weight)


@pytest.mark.parametrize(("trained_at", "run_at"), [(160, None), (160, 64), (64, 64)])
def test_timm_vit(store, pictures, trained_at, run_at):
    network = timm.create_model("test_vit", img_size=trained_at, num_classes=0).eval()
    weights = store("timm", "test_vit", network)
    network.set_input_size(img_size=(run_at or trained_at,) * 2)

    def reference(batch):
        tokens = network.get_intermediate_layers(batch, [2], return_prefix_tokens=True, norm=True)
        return network(batch), tokens[0][1][:, 0]

    transform = None if run_at else timm_transform(network)
    check(weights, pictures, transform, reference, image_size=run_at)


def test_timm_takes_constructor_arguments(store, pictures):
    network = timm.create_model("test_vit", init_values=0.5, depth=2, num_classes=0).eval()
    with pytest.raises(InputError, match="`arguments`"):
        store("timm", "test_vit", network)
    as_yaml_reads_it = yaml.safe_load("{init_values: 1e-5, depth: 2}")
    given = Backbone(library="timm", model="test_vit", arguments=as_yaml_reads_it).arguments
    assert given == {"init_values": 1e-5, "depth": 2}

    def reference(batch):
        tokens = network.get_intermediate_layers(batch, [0], return_prefix_tokens=True, norm=True)
        return network(batch), tokens[0][1][:, 0]

    check(store("timm", "test_vit", network, arguments=given), pictures, None, reference)
    with pytest.raises(InputError, match=r"init_value.*Correct the backbone's `arguments`"):
        store("timm", "test_vit", network, arguments={"init_value": 1})


@pytest.mark.parametrize("size", [8, 100])
def test_a_size_that_patches_do_not_tile_is_refused(store, size):
    weights = store("timm", "test_vit", timm.create_model("test_vit"))
    with pytest.raises(InputError, match=f"cannot run at {size} px"):
        load_encoder(weights, {"image_size": size}, "cpu")


def test_timm_dinov2_runs_at_224_from_a_saved_folder(store, pictures, tmp_path):
    name, shrunk = "vit_small_patch14_dinov2", {"depth": 2, "embed_dim": 48}
    network = timm.create_model(name, **shrunk).eval()
    assert network.pretrained_cfg["input_size"][-1] == 518
    (tmp_path / "config.json").write_text(json.dumps({"architecture": name, "model_args": shrunk}))
    save_file(network.state_dict(), tmp_path / "model.safetensors")
    encoder = load_encoder(store("timm", "mine", tmp_path), {}, "cpu")
    assert (encoder.preprocessing["size"], encoder.preprocessing["scale_to"]) == (224, 256)
    assert encoder.encode(pictures).shape == (3, 96)


def test_torchvision_resnet(store, pictures):
    network = torchvision.models.resnet18().eval()
    weights = store("torchvision", "resnet18", network, pretrained="imagenet1k_v1")

    def reference(batch):
        third = torch.nn.Sequential(*list(network.children())[:7])(batch)
        return network.layer4(third).mean((2, 3)), third.mean((2, 3))

    check(weights, pictures, torchvision.models.ResNet18_Weights.DEFAULT.transforms(), reference)


def test_torchvision_stages_are_found_by_resolution(store, pictures):
    network = torchvision.models.mobilenet_v3_small().eval()

    def reference(batch):
        final = network.classifier[:-1](network.features(batch).mean((2, 3)))
        return final, network.features[:9](batch).mean((2, 3))

    check(store("torchvision", "mobilenet_v3_small", network), pictures, None, reference)


def save_transformer(folder, network, processor):
    network.eval().save_pretrained(folder)
    processor.save_pretrained(folder)
    return lambda picture: processor(picture, return_tensors="pt")["pixel_values"][0]


def test_transformers_dinov2(store, pictures, tmp_path):
    network = transformers.Dinov2Model(transformers.Dinov2Config(**SMALL, image_size=64))
    processor = transformers.BitImageProcessor(size={"shortest_edge": 50}, crop_size=40)
    transform = save_transformer(tmp_path / "saved", network, processor)

    def reference(batch):
        output = network(batch, output_hidden_states=True)
        return output.pooler_output, network.layernorm(output.hidden_states[2])[:, 0]

    check(store("transformers", "mine", tmp_path / "saved"), pictures[1:], transform, reference)


@pytest.mark.parametrize("size", [None, 48])
def test_transformers_vit_classifier(store, pictures, tmp_path, size):
    config = transformers.ViTConfig(**SMALL, image_size=32, intermediate_size=64)
    network = transformers.ViTForImageClassification(config)
    transform = save_transformer(
        tmp_path / "saved", network, transformers.ViTImageProcessor(size=32)
    )

    def reference(batch):
        output = network.vit(batch, output_hidden_states=True, interpolate_pos_encoding=True)
        return output.last_hidden_state[:, 0], network.vit.layernorm(output.hidden_states[2])[:, 0]

    weights = store("transformers", "mine", tmp_path / "saved")
    check(weights, pictures, None if size else transform, reference, image_size=size)
    np.testing.assert_array_equal(read_weights(weights).head[0], network.classifier.weight)


def test_transformers_resnet(store, pictures, tmp_path):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16, 24], depths=[1] * 3)
    network = transformers.ResNetForImageClassification(config)
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 56})
    transform = save_transformer(tmp_path / "saved", network, processor)

    def reference(batch):
        output = network.resnet(batch, output_hidden_states=True)
        return output.pooler_output.flatten(1), output.hidden_states[-2].mean((2, 3))

    check(store("transformers", "mine", tmp_path / "saved"), pictures, transform, reference)


def test_transformers_clip(store, pictures, tmp_path):
    config = transformers.CLIPConfig(
        vision_config=SMALL | {"image_size": 32, "intermediate_size": 64},
        text_config={"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1},
        projection_dim=12,
    )
    network = transformers.CLIPModel(config)
    processor = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    transform = save_transformer(tmp_path / "saved", network, processor)

    def reference(batch):
        output = network.vision_model(batch, output_hidden_states=True)
        middle = network.vision_model.post_layernorm(output.hidden_states[2][:, 0])
        return network.visual_projection(output.pooler_output), middle

    check(store("transformers", "mine", tmp_path / "saved"), pictures, transform, reference)


@pytest.mark.parametrize("size", [None, 48])
def test_transformers_siglip(store, pictures, tmp_path, size):
    vision = SMALL | {"image_size": 32, "intermediate_size": 64}
    network = transformers.SiglipVisionModel(transformers.SiglipVisionConfig(**vision))
    processor = transformers.SiglipImageProcessor(size={"height": 32, "width": 32})
    transform = save_transformer(tmp_path / "saved", network, processor)

    def reference(batch):
        output = network(batch, output_hidden_states=True, interpolate_pos_encoding=True)
        norm = getattr(network, "vision_model", network).post_layernorm
        return output.pooler_output, norm(output.hidden_states[2].mean(1))

    weights = store("transformers", "mine", tmp_path / "saved")
    check(weights, pictures, None if size else transform, reference, image_size=size)


def test_transformers_weights_must_fill_the_network(store, tmp_path):
    network = transformers.Dinov2Model(transformers.Dinov2Config(**SMALL))
    save_transformer(tmp_path / "saved", network, transformers.BitImageProcessor())
    transformers.Dinov2Config(**SMALL | {"num_hidden_layers": 5}).save_pretrained(
        tmp_path / "saved"
    )
    with pytest.raises(InputError, match=r"nothing in it fits .*\.4\."):
        store("transformers", "mine", tmp_path / "saved")


@pytest.mark.parametrize("model", ["ViT-B-16-quickgelu", "RN50-quickgelu"])
def test_real_clip_architectures(store, pictures, model):
    network, _, transform = open_clip.create_model_and_transforms(model)
    visual = network.eval().visual

    for name, parameter in visual.named_parameters():
        if name.endswith("bn3.weight"):  # zero at first, which would switch the blocks off
            parameter.fill_(0.5)

    def reference(batch):
        if model.startswith("RN"):
            found = visual.forward_intermediates(batch, [3])
            return found["image_features"], found["image_intermediates"][0].mean((2, 3))
        found = visual.forward_intermediates(
            batch, [5], normalize_intermediates=True, output_extra_tokens=True
        )
        return found["image_features"], found["image_intermediates_prefix"][0][:, 0]

    weights = store("open_clip", model, network, pretrained="openai")
    check(weights, pictures[:1], transform, reference)
    for large in weights.parent.iterdir():
        large.unlink()


def test_clip_folder_loads_as_open_clip_loads_it(store, pictures, tmp_path):
    folder = write_tiny_clip(tmp_path / "clip")
    save_file({"for transformers": torch.ones(1)}, folder / "model.safetensors")
    weights = store("open_clip", "a label", folder)
    theirs = open_clip.create_model(f"local-dir:{folder}").state_dict()
    ours = read_weights(weights).state
    assert ours.keys() == theirs.keys()
    assert all(np.array_equal(ours[name], theirs[name]) for name in theirs)
    assert load_encoder(weights, {"image_size": 48}, "cpu").encode(pictures).shape == (3, 64)


def test_a_foreign_text_tower_serves_probes_but_not_prompts(store, pictures, tmp_path):
    folder = write_tiny_clip(tmp_path / "clip")
    config = TINY_CLIP | {"text_cfg": {"hf_model_name": "some/language-model"}}
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    weights = store("open_clip", "mine", folder)
    assert load_encoder(weights, {}, "cpu").encode(pictures).shape == (3, 64)
    with pytest.raises(InputError, match="text tower"):
        tower_in(weights)


def test_openai_file_is_recognised_without_a_tag(store, tmp_path):
    torch.save({"input_resolution": torch.tensor(224)}, tmp_path / "ViT-B-16.pt")
    with pytest.raises(InputError, match="Set `model` to ViT-B-16-quickgelu"):
        store("open_clip", "ViT-B-16", tmp_path / "ViT-B-16.pt")


@pytest.mark.parametrize(
    ("library", "model", "pretrained", "message"),
    [
        ("open_clip", "ViT-B-16", "openai", "QuickGELU.*Set `model` to ViT-B-16-quickgelu"),
        ("open_clip", "ViT-B-16-quickgelu", None, "names no weights.*openai"),
        ("open_clip", "ViT-B-16-quickgelu", "opnai", 'did you mean "openai"'),
        ("open_clip", "vit-b-16", "openai", 'did you mean "ViT-B-16"'),
        ("timm", "resnet18.a1_in1", None, 'did you mean "resnet18.a1_in1k"'),
        ("timm", "resnet_18", None, 'did you mean "resnet18"'),
        ("torchvision", "resnet_50", None, 'did you mean "resnet50"'),
        ("torchvision", "resnet50", "imagenet_v1", 'did you mean "IMAGENET1K_V1"'),
        ("cifar", "resnet11", None, 'did you mean "resnet110"'),
        ("cifar", "resnet110", None, "no published weights"),
        ("openclip", "RN50", None, 'did you mean "open_clip"'),
    ],
)
def test_wrong_names_are_refused_before_any_download(store, library, model, pretrained, message):
    with pytest.raises(InputError, match=message):
        store(library, model, pretrained=pretrained)


@pytest.mark.parametrize(
    ("client", "library", "model", "pretrained"),
    [
        ("huggingface_hub.snapshot_download", "transformers", "facebook/dinov2-small", None),
        ("open_clip.download_pretrained", "open_clip", "RN50-quickgelu", "openai"),
        ("timm.create_model", "timm", "resnet18.a1_in1k", None),
        ("torchvision.models.WeightsEnum.get_state_dict", "torchvision", "resnet18", None),
    ],
)
def test_failed_download(store, monkeypatch, client, library, model, pretrained):
    def fail(*_, **__):
        raise ConnectionError("no route\nand a long story")

    monkeypatch.setattr(client, fail)
    with pytest.raises(
        InputError, match=rf"Could not download {model}.*no route\)\.\n.*checkpoint"
    ):
        store(library, model, pretrained=pretrained)


def test_published_clip_takes_the_downloaded_file(store, monkeypatch, tmp_path):
    file = write_tiny_clip(tmp_path / "clip") / "open_clip_model.safetensors"
    monkeypatch.setattr(open_clip, "get_model_config", lambda _: TINY_CLIP)
    monkeypatch.setattr(open_clip, "download_pretrained", lambda _: str(file))
    stored = read_weights(store("open_clip", "ViT-B-16-quickgelu", pretrained="openai"))
    assert stored.preprocessing.mean == list(open_clip.OPENAI_DATASET_MEAN)
    assert stored.state["visual.proj"].shape == (32, 32)
