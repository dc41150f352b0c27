import argparse
import copy

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from frozencal.backbones.cifar_networks import cifar_network
from frozencal.backbones.stored import read_weights
from frozencal.backbones.weights import store_weights
from frozencal.errors import InputError

STATE = cifar_network("resnet8", classes=3).state_dict()


def stored(checkpoint, tmp_path):
    store_weights({"library": "cifar", "model": "resnet8"}, tmp_path / "w", checkpoint=checkpoint)
    return read_weights(tmp_path / "w")


def prefixed(prefix):
    return {prefix + name: tensor for name, tensor in STATE.items()}


@pytest.mark.parametrize(
    "saved",
    [
        STATE,
        {"state_dict": prefixed("module."), "best": np.float64(0.9), "epoch": 3},
        {"model": prefixed("_orig_mod."), "args": argparse.Namespace(lr=0.1)},
        {"state_dict": prefixed("model.backbone.") | {"loss.weight": torch.ones(3)}},
        {
            "my_net": STATE,
            "optimiser": {"state": {0: {"step": torch.ones(1)}}},
            "loss": torch.ones(1),
        },
        {name: tensor for name, tensor in STATE.items() if "num_batches" not in name},
        {name.replace("linear", "fc"): tensor.double() for name, tensor in STATE.items()},
    ],
    ids=["plain", "parallel", "compiled", "lightning", "own key", "old torch", "float64 with fc"],
)
@pytest.mark.parametrize("zipped", [True, False])
def test_ways_of_saving(tmp_path, saved, zipped):
    torch.save(saved, tmp_path / "best.pth.tar", _use_new_zipfile_serialization=zipped)
    weights = stored(tmp_path / "best.pth.tar", tmp_path)
    np.testing.assert_array_equal(
        weights.state["layer3.0.conv2.weight"], STATE["layer3.0.conv2.weight"]
    )
    np.testing.assert_array_equal(weights.head[1], STATE["linear.bias"])


def test_sharded_bfloat16_folder(tmp_path):
    items = [(name, tensor.bfloat16()) for name, tensor in STATE.items()]
    save_file(dict(items[:9]), tmp_path / "model-1-of-2.safetensors")
    save_file(dict(items[9:]), tmp_path / "model-2-of-2.safetensors")
    found = stored(tmp_path, tmp_path).state["conv1.weight"]
    np.testing.assert_array_equal(found, STATE["conv1.weight"].bfloat16().float())


def test_a_pickle_that_would_run_code_does_not(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"state_dict": STATE, "extra": Payload()}, tmp_path / "model.pt")
    with pytest.raises(InputError, match="could run code"):
        stored(tmp_path / "model.pt", tmp_path)
    assert not (tmp_path / "ran").exists()


def diverged():
    state = copy.deepcopy(STATE)
    state["bn1.bias"][0] = torch.nan
    return state


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (cifar_network("resnet8"), "state_dict"),
        (cifar_network("resnet14").state_dict(), r"it also has layer1\.1"),
        (cifar_network("wrn10_2").state_dict(), r"its bn1.weight is \[128\], not \[16\]"),
        ({"other.weight": torch.ones(1)}, "it has no conv1.weight"),
        ({"epoch": 3}, "holds no weights"),
        (diverged(), "NaN in bn1.bias"),
    ],
)
def test_wrong_content(tmp_path, saved, message):
    torch.save(saved, tmp_path / "model.pt")
    with pytest.raises(InputError, match=rf"(?s)model\.pt.*{message}"):
        stored(tmp_path / "model.pt", tmp_path)


@pytest.mark.parametrize("save", [torch.save, save_file])
def test_broken_files(tmp_path, save):
    path = tmp_path / "model.pt"
    save(STATE, path)
    for content in [path.read_bytes()[:-100], b"<html>Quota exceeded</html>", b""]:
        path.write_bytes(content)
        with pytest.raises(InputError, match="cannot be read as plain weights"):
            stored(path, tmp_path)


def test_wrong_paths(tmp_path):
    with pytest.raises(InputError, match="holds no weights"):
        stored(tmp_path, tmp_path)
    for name in ("best.pt", "last.pt"):
        torch.save(STATE, tmp_path / name)
    with pytest.raises(InputError, match="several checkpoints"):
        stored(tmp_path, tmp_path)
    with pytest.raises(InputError, match=r'did you mean "best\.pt"'):
        stored(tmp_path / "best.pth", tmp_path)
