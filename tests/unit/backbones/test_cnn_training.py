from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from frozencal.backbones import cnn_training
from frozencal.backbones.cnn_training import SgdRecipe, crop_and_flip, learning_rate
from frozencal.backbones.from_cifar import cifar_network
from frozencal.backbones.weights import read_weights
from frozencal.errors import DamagedFileError, InputError
from frozencal.files import CACHE
from frozencal.workflow.worker import run_stage
from tests.unit.backbones.tiny import store_weights

RECIPE = {
    "epochs": 3,
    "batch_size": 8,
    "learning_rate": 0.05,
    "nesterov": True,
    "weight_decay": 5e-4,
    "milestones": [2],
    "decay": 0.1,
}


@pytest.fixture
def train(manifest_of, tmp_path):
    def run(state, numbers=range(12), split="train", model="resnet8", **recipe):
        manifest, output = manifest_of(numbers, 3, split), tmp_path / f"{state}.safetensors"
        settings = {"model": model, "recipe": RECIPE | recipe, "device": "cpu"}
        run_stage(
            "train_cnn",
            str(output),
            1,
            {
                "manifest": str(manifest),
                "state_dir": str(tmp_path / state),
                **settings,
            },
        )
        return output.read_bytes()

    return run


@pytest.mark.parametrize(("model", "count"), [("resnet110", 1_727_962), ("wrn28_10", 36_479_194)])
def test_published_parameter_counts(model, count):
    network = cifar_network(model, classes=10)
    assert sum(parameter.numel() for parameter in network.parameters()) == count


def test_learning_rate_steps_at_the_milestones():
    recipe = SgdRecipe(**RECIPE | {"learning_rate": 0.1, "milestones": [80, 150]})
    rates = [learning_rate(recipe, epoch) for epoch in (0, 79, 80, 149, 150)]
    assert rates == pytest.approx([0.1, 0.1, 0.01, 0.01, 0.001])


def test_crop_and_flip_equals_slicing():
    random = torch.Generator().manual_seed(0)
    pixels = torch.randint(256, (20, 32, 32, 3), generator=random, dtype=torch.uint8)
    draws = torch.randint(18, (20, 3), generator=random) % torch.tensor([9, 9, 2])
    for image, found, (top, left, flip) in zip(
        pixels, crop_and_flip(pixels, draws), draws, strict=True
    ):
        expected = F.pad(image, (0, 0, 4, 4, 4, 4))[top : top + 32, left : left + 32]
        assert torch.equal(found, expected.flip(1) if flip else expected)


@pytest.mark.parametrize("model", ["resnet8", "wrn10_2"])
def test_resumes_to_the_same_checkpoint(train, monkeypatch, capsys, tmp_path, model):
    undisturbed = train("a", model=model)
    with monkeypatch.context() as patch:
        patch.setattr(cnn_training, "tqdm", lambda epochs, *_, **__: epochs[:1])
        assert train("b", model=model) != undisturbed
    assert train("b", model=model) == undisturbed
    assert "resuming after epoch 1" in capsys.readouterr().out

    spec = {"library": "cifar", "model": model}
    store_weights(spec, tmp_path / "weights", checkpoint=tmp_path / "b.safetensors")
    assert len(read_weights(tmp_path / "weights").head[1]) == 3


def test_a_damaged_or_foreign_state_is_not_resumed(train, tmp_path, capsys):
    first = train("state")
    (state,) = (tmp_path / "state").iterdir()
    state.write_bytes(state.read_bytes()[:-10])
    assert train("state") == first
    assert train("state", learning_rate=0.01) != first
    assert train("state", numbers=range(1, 13)) != first
    assert "resuming" not in capsys.readouterr().out


def test_a_finished_state_serves_until_the_pixels_change(train, capsys, tmp_path):
    first = train("state")
    capsys.readouterr()
    assert train("state") == first
    assert capsys.readouterr().out == "resuming after epoch 3\n"

    np.save(tmp_path / "store.npy", 255 - np.load(tmp_path / "store.npy"))
    assert train("state") != first
    assert "other pixels" in capsys.readouterr().out


def test_a_damaged_checkpoint_in_the_cache_is_named(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    checkpoint = Path(CACHE, "checkpoints", "cnn.safetensors")
    checkpoint.parent.mkdir(parents=True)
    content = train("state", epochs=1)
    middle = len(content) // 2
    checkpoint.write_bytes(content[:middle] + bytes(8192) + content[middle + 8192 :])
    with pytest.raises(DamagedFileError, match=r"cnn\.safetensors"):
        store_weights({"library": "cifar", "model": "resnet8"}, "weights", checkpoint=checkpoint)


def test_held_out_rows_are_not_trained_on(train):
    assert train("a", range(14), ["train"] * 12 + ["val", "test"]) == train("b")


@pytest.mark.parametrize(("device", "is_plain"), [("mps", True), ("cpu", False)])
def test_batch_norm_gets_the_plain_layout_on_mps_alone(train, monkeypatch, device, is_plain):
    layout, batch_norm, seen = cnn_training.memory_format(torch.device(device)), F.batch_norm, set()

    def watched(inputs, *rest):
        seen.add(inputs.is_contiguous())
        return batch_norm(inputs, *rest)

    monkeypatch.setattr(cnn_training, "memory_format", lambda _: layout)
    monkeypatch.setattr(F, "batch_norm", watched)
    train("state", epochs=1)
    assert seen == {is_plain}


def test_divergence_is_an_error(train):
    with pytest.raises(InputError, match="diverged"):
        train("state", learning_rate=1e30)
