"""Fitting a checkpoint's tensors to a network."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from frozencal.errors import InputError
from frozencal.records.arrays import Array

State = dict[str, Tensor]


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
        require_one_network(alike, source)
    return {name.removeprefix(best): tensor for name, tensor in state.items()}


def require_one_network(candidates: Mapping[str, State], source: object) -> None:
    """Refuse states with the same names, by their prefixes, unless all are copies of one."""
    first, *others = candidates.values()
    if not all(torch.equal(first[name], other[name]) for other in others for name in first):
        raise several_networks(source, candidates)


def several_networks(source: object, prefixes: Iterable[str]) -> InputError:
    return InputError(
        f"{source} holds several networks: {', '.join(sorted(prefixes))}. "
        "Set the backbone's `prefix` to the one that you want."
    )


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
    return {name: torch.from_numpy(array) for name, array in state.items()}


def _to_array(tensor: Tensor) -> Array:
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)
