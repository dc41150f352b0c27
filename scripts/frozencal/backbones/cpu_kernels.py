"""Running any frozen network through oneDNN's kernels, without changing the network.

In float32 on a CPU, PyTorch sends linear layers and 1 x 1 convolutions to MKL, lays each weight out
anew for every batch, and makes a pass of its own for every batch normalisation.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from frozencal.devices import has_onednn, onednn_leads, onednn_linear, still_works

_ROWS_TO_PACK_FOR = 2048  # about the tokens of a batch


class CpuKernels(TorchFunctionMode):
    """While it is entered, the network's layers run on weights that were prepared once."""

    def __init__(self, network: nn.Module, example: Callable[[], object]) -> None:
        """`example` runs the network once."""
        super().__init__()
        with _Trace() as trace:
            example()
        self._own = {id(parameter) for parameter in network.parameters()}
        self._norm_after = trace.foldable(self._own)
        self._folded_norms = {id(norm["running_mean"]) for norm in self._norm_after.values()}
        self._packs_linear = onednn_leads()
        self._prepared: dict[int, tuple[Tensor, Tensor | None]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.batch_norm and id(args[1]) in self._folded_norms:
            return args[0]
        if func is F.linear and not kwargs and id(args[1]) in self._own and self._packs_linear:
            return self._linear(*args)
        if func is F.conv2d and _is_plain(args, kwargs) and id(args[1]) in self._own:
            return self._convolution(*args)
        return func(*args, **(kwargs or {}))

    def _linear(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if id(weight) not in self._prepared:
            self._prepared[id(weight)] = _packed_linear(weight), None
        return onednn_linear(inputs.contiguous(), self._prepared[id(weight)][0], bias)

    def _convolution(self, inputs: Tensor, weight: Tensor, bias: Any, *geometry: Any) -> Tensor:
        if norm := self._norm_after.get(id(weight)):
            if id(weight) not in self._prepared:
                self._prepared[id(weight)] = _fold(weight, bias, norm)
            weight, bias = self._prepared[id(weight)]
        return _onednn_convolution(inputs, weight, bias, *geometry)


@cache
def has_cpu_kernels() -> bool:
    if not has_onednn():
        return False
    images, filters = torch.arange(36.0).view(1, 4, 3, 3), torch.eye(4)[:, :, None, None]
    rows, weight = torch.arange(6.0).view(2, 3), torch.eye(4, 3)
    return still_works(
        "oneDNN's convolution",
        lambda: _onednn_convolution(images, filters, None, (1, 1), (0, 0), (1, 1), 1),
        images,
    ) and still_works(
        "oneDNN's packed product",
        lambda: onednn_linear(rows, _packed_linear(weight)),
        rows @ weight.T,
    )


class _Trace(TorchFunctionMode):
    """Finds the convolutions whose result goes to a batch normalisation and nowhere else."""

    def __init__(self) -> None:
        super().__init__()
        self._uses: Counter[int] = Counter()
        self._convolved: list[tuple[Tensor, Tensor]] = []  # weight and result
        self._norm_of: dict[int, dict[str, Any]] = {}
        self._alive: list[Any] = []  # so that no id is used twice

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if any(True for _ in _tensors_in(result)):  # asking for a shape is no use
            used = list(_tensors_in([args, [*kwargs.values()]]))
            self._uses.update(map(id, used))
            self._alive += used
        if func is F.conv2d and _is_plain(args, kwargs):
            self._convolved.append((args[1], result))
        elif func is F.batch_norm and len(args) == 3 and not kwargs["training"]:
            self._norm_of[id(args[0])] = kwargs | {"running_mean": args[1], "running_var": args[2]}
        return result

    def foldable(self, own: set[int]) -> dict[int, dict[str, Any]]:
        """The normalisation that follows each such convolution, by the id of its weight."""
        return {
            id(weight): norm
            for weight, result in self._convolved
            if id(weight) in own
            and (norm := self._norm_of.get(id(result)))
            and all(self._uses[id(each)] == 1 for each in (weight, result, norm["running_mean"]))
        }


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(item)


def _is_plain(args: Any, kwargs: Any) -> bool:
    """Whether conv2d was called as `nn.Conv2d` calls it, with its padding in pixels."""
    return not kwargs and len(args) == 7 and all(isinstance(each, tuple) for each in args[3:6])


def _fold(weight: Tensor, bias: Tensor | None, norm: dict[str, Any]) -> tuple[Tensor, Tensor]:
    statistics = (norm[name] for name in ("running_mean", "running_var", "eps", "weight", "bias"))
    return nn.utils.fuse_conv_bn_weights(weight, bias, *statistics)


def _packed_linear(weight: Tensor) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, _ROWS_TO_PACK_FOR)
    return packed


def _onednn_convolution(
    inputs: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, *rest: Any
) -> Tensor:
    return torch.mkldnn_convolution(inputs, weight, bias, padding, stride, *rest)
