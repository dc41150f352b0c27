"""Checkpoints as people save them, and fitting their tensors to a network."""

import argparse
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from frozencal.arrays import Array
from frozencal.backbones.weights import HUB_NAMES
from frozencal.devices import shared_tensor
from frozencal.errors import InputError, did_you_mean
from frozencal.files import Record

State = dict[str, Tensor]

# Reading a checkpoint, which never runs code from it.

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


def read_checkpoint(
    path: Path, prefix: str | None = None, names: Sequence[str] = HUB_NAMES
) -> State:
    """Read a file, or a folder that holds one model's weights, preferably under `names`.

    With a `prefix`, only the tensors under it are kept, and it is taken off their names.
    """
    files = _weight_files(path, names) if path.is_dir() else [path]
    prefix = _unwrapped(prefix or "").strip(".")
    state: State = {}
    for file in files:
        saved = _read_file(file)
        found = dict(_all_tensors(saved)) if prefix else _find_state(saved, file)
        if not found:
            raise InputError(
                f"{file} holds no weights. Save them: torch.save(model.state_dict(), path)."
            )
        state |= {_unwrapped(name): tensor for name, tensor in found.items()}
    return _under(prefix, state, path) if prefix else state


def config_of(checkpoint: Path | None, name: str, names: Sequence[str] = HUB_NAMES) -> Record:
    """The JSON file `name` of a saved folder, given as itself or by its weights under `names`."""
    if checkpoint and checkpoint.is_file() and any(map(checkpoint.match, names)):
        checkpoint = checkpoint.parent
    return read_config(checkpoint / name) if checkpoint and (checkpoint / name).is_file() else {}


def read_config(path: Path) -> Record:
    """Read a JSON file that was saved beside the weights."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"Cannot read {path} ({error}). Copy it again from where the weights came."
        ) from error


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


def _read_file(path: Path) -> object:
    if not path.is_file():
        nearest = did_you_mean(path.name, (file.name for file in path.parent.glob("*")))
        raise InputError(f"There is no checkpoint {path}{nearest}. Correct `checkpoint`.")
    with path.open("rb") as file, torch.serialization.safe_globals(_HARMLESS):
        is_safetensors = file.read(9)[8:] == b"{"
        file.seek(0)
        try:
            if is_safetensors:
                return load_file(path)
            return torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # the unpickler fails in many ways on what is not a checkpoint
            raise _unreadable(path) from error


def _unreadable(path: Path) -> InputError:
    with suppress(Exception):  # the scan, which runs nothing, fails on all but whole zip files
        if types := sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path)):
            return InputError(
                f"{path} holds Python objects, and loading those could run code: "
                f"{', '.join(types[:5])}. Save the weights alone: torch.save(model.state_dict(), "
                "path). From a Lightning checkpoint that you trust: "
                'torch.save(torch.load(path, weights_only=False)["state_dict"], "weights.pt").'
            )
    return InputError(
        f"{path} cannot be read as plain weights. It is cut short, is no checkpoint, or "
        "holds a whole pickled or TorchScript model, which could run code. Copy it again, "
        "or save the weights alone: torch.save(model.state_dict(), path)."
    )


def _find_state(saved: object, file: Path) -> State:
    candidates = _networks_in(saved)
    _require_one_network(candidates, file)
    return next(iter(candidates.values()))


def _networks_in(saved: object, place: str = "") -> dict[str, State]:
    """The weights among an epoch number, an optimiser's state and so on, by the keys to them.

    They lie under a usual key, or else are the largest set of tensors. Its twins are listed too.
    """
    if not isinstance(saved, Mapping):
        return {place: {}}

    def under(name: object) -> dict[str, State]:
        return _networks_in(saved.get(name), f"{place}.{name}".lstrip("."))

    for name in _NESTS:
        if any((usual := under(name)).values()):
            return usual
    own = {str(name): value for name, value in saved.items() if isinstance(value, Tensor)}
    nested = {keys: state for name in saved for keys, state in under(name).items()}
    largest = max([own, *nested.values()], key=len)
    if largest is own:
        return {place: own}
    return {keys: state for keys, state in nested.items() if state.keys() == largest.keys()}


def _all_tensors(saved: object, place: str = "") -> Iterator[tuple[str, Tensor]]:
    """Every tensor, named by the keys that lead to it."""
    if isinstance(saved, Tensor):
        yield place.removesuffix("."), saved
    elif isinstance(saved, Mapping):
        for name, value in saved.items():
            yield from _all_tensors(value, f"{place}{name}.")


def _under(prefix: str, state: State, source: Path) -> State:
    """The keys above the prefix, such as `state_dict`, need not be spelt out."""
    above = {
        f".{name}".partition(f".{prefix}.")[0] for name in state if f".{prefix}." in f".{name}"
    }
    if not above:
        parts = dict.fromkeys(".".join(name.split(".")[:2]) for name in state)
        raise InputError(
            f'{source} has nothing under the prefix "{prefix}". Its names begin with '
            f"{', '.join(list(parts)[:6])}. Correct the backbone's `prefix`."
        )
    places = sorted(f"{keys}.{prefix}".lstrip(".") for keys in above)
    if len(places) > 1 and prefix not in places:
        raise _several_networks(source, places)
    start = f"{prefix if prefix in places else places[0]}."
    return {
        name.removeprefix(start): each for name, each in state.items() if name.startswith(start)
    }


def _unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _require_one_network(candidates: Mapping[str, State], source: object) -> None:
    """Refuse states with the same names, by their prefixes, unless all are copies of one."""
    first, *others = candidates.values()
    if not all(torch.equal(first[name], other[name]) for other in others for name in first):
        raise _several_networks(source, candidates)


def _several_networks(source: object, prefixes: Iterable[str]) -> InputError:
    return InputError(
        f"{source} holds several networks: {', '.join(sorted(prefixes))}. "
        "Set the backbone's `prefix` to the one that you want."
    )


# Fitting its tensors to a network.


def strip_prefix(state: State, network: nn.Module, source: object) -> State:
    """Rename `model.conv1.weight` and the like, saved from a module that wraps the network."""
    expected = network.state_dict()
    first = next(iter(expected))
    prefixes = {name.removesuffix(first) for name in state if name.endswith("." + first)}
    fits = {
        prefix: {name: state[prefix + name] for name in expected if prefix + name in state}
        for prefix in ["", *sorted(prefixes, key=lambda prefix: (len(prefix), prefix))]
    }
    best = max(fits, key=lambda prefix: len(fits[prefix]))
    if best:
        alike = {
            p.removesuffix("."): fit for p, fit in fits.items() if fit.keys() == fits[best].keys()
        }
        _require_one_network(alike, source)
    return {name.removeprefix(best): tensor for name, tensor in state.items()}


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
        "Set `library` and `model`, and for timm perhaps `arguments`, to the architecture that it "
        "was saved from."
    )


def to_arrays(state: Mapping[str, Tensor]) -> dict[str, Array]:
    return {name: _to_array(tensor) for name, tensor in state.items()}


def to_tensors(state: Mapping[str, Array]) -> State:
    return {name: shared_tensor(array) for name, array in state.items()}


def _to_array(tensor: Tensor) -> Array:
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)
