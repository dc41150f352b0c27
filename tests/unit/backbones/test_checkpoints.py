import argparse
import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from frozencal.backbones.from_cifar import cifar_network
from frozencal.backbones.weights import read_weights
from frozencal.errors import InputError
from tests.unit.backbones.tiny import store_weights

STATE = cifar_network("resnet8", classes=3).state_dict()
OTHER = cifar_network("resnet8", classes=3).state_dict()


def stored(checkpoint, tmp_path, prefix=None):
    spec = {"library": "cifar", "model": "resnet8", "prefix": prefix}
    store_weights(spec, tmp_path / "w", checkpoint=checkpoint)
    return read_weights(tmp_path / "w")


def prefixed(prefix, state=STATE):
    return {prefix + name: tensor for name, tensor in state.items()}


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


MOCO = {"state_dict": prefixed("module.encoder_q.") | prefixed("module.encoder_k.", OTHER)}


@pytest.mark.parametrize(
    ("saved", "listed", "prefix"),
    [
        (MOCO, "encoder_k, encoder_q", "module.encoder_q"),
        (MOCO, "encoder_k, encoder_q", "encoder_q."),
        ({"target": OTHER, "online": STATE, "epoch": 3}, "online, target", "online"),
        (prefixed("a.body.") | prefixed("b.body.", OTHER), "a.body, b.body", "a"),
    ],
)
def test_two_networks_need_a_prefix(tmp_path, saved, listed, prefix):
    torch.save(saved, tmp_path / "two.pt")
    with pytest.raises(InputError, match=rf"two\.pt holds several networks: {listed}\. .*`prefix`"):
        stored(tmp_path / "two.pt", tmp_path)
    found = stored(tmp_path / "two.pt", tmp_path, prefix).state
    np.testing.assert_array_equal(found["conv1.weight"], STATE["conv1.weight"])


@pytest.mark.parametrize(
    ("saved", "prefix"),
    [
        (prefixed("backbone.") | prefixed("online.backbone."), None),  # one network under two names
        (STATE | prefixed("ema.", OTHER), None),
        (
            {"mine": STATE, "log": {"a": {"loss": torch.ones(1)}, "b": {"loss": torch.zeros(1)}}},
            None,
        ),
        ({"model": STATE, "model_ema": OTHER}, None),
        ({"model": OTHER, "model_ema": STATE}, "model_ema"),
        ({"teacher": prefixed("backbone.", OTHER), "student": prefixed("backbone.")}, "student"),
    ],
)
def test_the_plain_network_is_taken_unless_a_prefix_names_another(tmp_path, saved, prefix):
    torch.save(saved, tmp_path / "two.pt")
    found = stored(tmp_path / "two.pt", tmp_path, prefix).state
    np.testing.assert_array_equal(found["conv1.weight"], STATE["conv1.weight"])


@pytest.mark.parametrize(
    ("prefix", "message"),
    [("encoder", "nothing under.*begin with a.body, b.body"), ("body", "networks: a.body, b.body")],
)
def test_a_prefix_must_name_one_network(tmp_path, prefix, message):
    torch.save(prefixed("a.body.") | prefixed("b.body.", OTHER), tmp_path / "two.pt")
    with pytest.raises(InputError, match=message):
        stored(tmp_path / "two.pt", tmp_path, prefix)


@pytest.mark.parametrize(
    ("value", "kind"), [(Path("data"), "PosixPath"), (torch.nn.MSELoss(), "MSELoss")]
)
def test_objects_in_a_lightning_checkpoint_are_named_and_the_advice_works(tmp_path, value, kind):
    path = tmp_path / "last.ckpt"
    torch.save({"state_dict": prefixed("model."), "hyper_parameters": {"given": value}}, path)
    with pytest.raises(InputError, match=rf'last\.ckpt .*{kind}.*\["state_dict"\], "weights\.pt"'):
        stored(path, tmp_path)
    torch.save(torch.load(path, weights_only=False)["state_dict"], tmp_path / "weights.pt")
    assert len(stored(tmp_path / "weights.pt", tmp_path).head[1]) == 3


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
