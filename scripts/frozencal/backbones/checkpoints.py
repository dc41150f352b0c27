"""Checkpoints as people save them. Reading one never runs code from it."""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from frozencal.backbones.downloads import HUB_NAMES
from frozencal.errors import InputError, did_you_mean
from frozencal.records.arrays import Array
from frozencal.storage.files import Record

State = dict[str, Tensor]

_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt")
_NESTS = ("state_dict", "model_state_dict", "model_state", "model", "net", "network", "teacher")
_WRAPPERS = ("module", "_orig_mod")  # left in the names by DataParallel and torch.compile
# Plain data that training scripts leave beside the weights: their arguments and their best score.
_NUMPY_SCALAR = np.float64().__reduce__()[0]
_HARMLESS: list = [
    argparse.Namespace,
    _NUMPY_SCALAR,
    (_NUMPY_SCALAR, "numpy.core.multiarray.scalar"),
    np.dtype,
    *(type(np.dtype(name)) for name in ("float32", "float64", "int64")),
]


def read_checkpoint(path: Path, names: Sequence[str] = HUB_NAMES) -> State:
    """Read a file, or a folder that holds one model's weights, preferably under `names`."""
    files = _weight_files(path, names) if path.is_dir() else [path]
    return {
        ".".join(part for part in name.split(".") if part not in _WRAPPERS): tensor
        for file in files
        for name, tensor in _read_file(file).items()
    }


def read_config(path: Path) -> Record:
    """Read a JSON file that was saved beside the weights."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"Cannot read {path} ({error}). Copy it again from where the weights came."
        ) from error


def strip_prefix(state: State, network: nn.Module) -> State:
    """Rename `model.conv1.weight` and the like, saved from a module that wraps the network."""
    expected = network.state_dict()
    first = next(iter(expected))
    prefixes = {name.removesuffix(first) for name in state if name.endswith("." + first)}
    prefix = max(
        ["", *sorted(prefixes, key=lambda prefix: (len(prefix), prefix))],
        key=lambda prefix: sum(prefix + name in state for name in expected),
    )
    return {name.removeprefix(prefix): tensor for name, tensor in state.items()}


def pop_head(state: State, name: str) -> tuple[Array, Array] | None:
    """Take the classifier called `name` out of `state`, and return it if it is one linear layer."""
    head = {key: state.pop(key) for key in list(state) if key.startswith(name + ".")}
    weight = head.get(f"{name}.weight")
    if weight is None or weight.ndim != 2:
        return None
    return _to_array(weight), _to_array(head.get(f"{name}.bias", torch.zeros(len(weight))))


def misfit(network: nn.Module, state: State) -> str:
    """Say why `state` is not this network's, or return "" if it is."""
    expected = network.state_dict()
    for name, tensor in expected.items():
        if name not in state and not name.endswith("num_batches_tracked"):
            return f"it has no {name}"
        if name in state and state[name].shape != tensor.shape:
            return f"its {name} is {list(state[name].shape)}, not {list(tensor.shape)}"
    # A deeper relative holds every expected tensor too. Extra heads and losses do no harm.
    parts = {name.split(".")[0] for name in expected}
    known = {*expected, *dict(network.named_buffers())}
    extra = [name for name in state if name.split(".")[0] in parts and name not in known]
    return f"it also has {extra[0]}" if extra else ""


def checked_state(network: nn.Module, state: State, source: object, model: str) -> dict[str, Array]:
    """Return the network's own tensors from `state`, or refuse the checkpoint."""
    if reason := misfit(network, state):
        raise wrong_checkpoint(source, model, reason)
    return to_arrays({name: state.get(name, own) for name, own in network.state_dict().items()})


def wrong_checkpoint(source: object, model: str, reason: str) -> InputError:
    return InputError(
        f"{source} does not hold the weights of {model}: {reason}. "
        "Set `library` and `model` to the architecture that it was saved from."
    )


def to_arrays(state: Mapping[str, Tensor]) -> dict[str, Array]:
    return {name: _to_array(tensor) for name, tensor in state.items()}


def to_tensors(state: Mapping[str, Array]) -> State:
    return {name: torch.from_numpy(array) for name, array in state.items()}


def _to_array(tensor: Tensor) -> Array:
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)


def _weight_files(folder: Path, names: Sequence[str]) -> list[Path]:
    for pattern in [*names, *(f"[!.]*{suffix}" for suffix in _SUFFIXES)]:
        files = sorted(folder.glob(pattern))
        if len(files) > 1 and not all("-of-" in file.name for file in files):
            raise InputError(
                f"{folder} holds several checkpoints ({files[0].name}, {files[1].name}). "
                "Set `checkpoint` to one of them."
            )
        if files:
            return files
    raise InputError(f"{folder} holds no weights. Expected a {', '.join(_SUFFIXES)} file in it.")


def _read_file(path: Path) -> State:
    if not path.is_file():
        nearest = did_you_mean(path.name, (file.name for file in path.parent.glob("*")))
        raise InputError(f"There is no checkpoint {path}{nearest}. Correct `checkpoint`.")
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
        file.seek(0)
        try:
            with torch.serialization.safe_globals(_HARMLESS):
                saved = (
                    load_file(path)
                    if is_safetensors
                    else torch.load(file, map_location="cpu", weights_only=True)
                )
        except Exception as error:  # the unpickler fails in many ways on what is not a checkpoint
            raise InputError(
                f"{path} cannot be read as plain weights. It is cut short, is no checkpoint, or "
                "holds a whole pickled or TorchScript model, which could run code. Copy it again, "
                "or save the weights alone: torch.save(model.state_dict(), path)."
            ) from error
    state = _find_state(saved)
    if not state:
        raise InputError(
            f"{path} holds no weights. Save them: torch.save(model.state_dict(), path)."
        )
    return state


def _find_state(saved: object) -> State:
    """Find the weights among an epoch number, an optimiser's state and so on."""
    if not isinstance(saved, Mapping):
        return {}
    for name in _NESTS:
        if state := _find_state(saved.get(name)):
            return state
    own = {str(name): value for name, value in saved.items() if isinstance(value, Tensor)}
    return max([own, *map(_find_state, saved.values())], key=len)
