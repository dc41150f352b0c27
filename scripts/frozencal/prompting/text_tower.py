"""A text tower of any library, reduced to what prompting needs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from frozencal.backbones.weights import TOKENIZER_FILES
from frozencal.devices import onednn_linear, suits_onednn

# Its tokenizer.

CLIP_VOCABULARY = 49408
ANY_WORD = "x"


class NoTextTowerError(Exception):
    """The weights cannot run prompts. The message says why."""


@dataclass(frozen=True)
class Tokenizer:
    encode: Callable[[str], list[int]]  # without special tokens
    start: tuple[int, ...]
    end: tuple[int, ...]
    padding: int = 0

    def encode_after_a_word(self, text: str) -> list[int]:
        """Some vocabularies spell a word differently at the start of a text."""
        return self.encode(f"{ANY_WORD} {text}")[len(self.encode(ANY_WORD)) :]


def clip_tokenizer(**options: Any) -> Tokenizer:
    simple = _open_clip_tokenizers().SimpleTokenizer(**options)
    return Tokenizer(simple.encode, (simple.sot_token_id,), (simple.eot_token_id,))


def hugging_face_tokenizer(encode: Callable[..., list[int]], padding: int) -> Tokenizer:
    """Find the special tokens by seeing what `encode` puts around a word."""
    word, framed = (encode(ANY_WORD, add_special_tokens=special) for special in (False, True))
    first = framed.index(word[0])
    start, end = tuple(framed[:first]), tuple(framed[first + len(word) :])
    return Tokenizer(lambda text: encode(text, add_special_tokens=False), start, end, padding)


@contextmanager
def tokenizer_folder(files: Mapping[str, bytes]) -> Iterator[str]:
    """A stored tokenizer as a temporary folder, which is the form that the libraries read."""
    if not files:
        raise NoTextTowerError(
            "no tokenizer was found beside its weights. Save the tokenizer in the checkpoint's "
            "folder, with tokenizer.save_pretrained(folder), and set `checkpoint` to that folder"
        )
    with TemporaryDirectory() as folder:
        for name in files.keys() & TOKENIZER_FILES:
            Path(folder, name).write_bytes(files[name])
        yield folder


@cache
def _open_clip_tokenizers() -> Any:
    """open_clip's tokenizer module without the rest of its package, which takes seconds."""
    package: Any = find_spec("open_clip")
    spec: Any = PathFinder.find_spec("tokenizer", package.submodule_search_locations)
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


# The tower, whichever way it is computed.

Prompt = tuple[int, ...]  # a token's id, or `~index` for one of the context vectors


@dataclass(frozen=True)
class PromptBatch:
    """Prompts laid out for one pass through a tower."""

    symbols: Tensor  # as in `Prompt`, one for each token that is computed


Layout = TypeVar("Layout", bound=PromptBatch)


@dataclass(frozen=True, kw_only=True)
class TextTower(ABC, Generic[Layout]):
    tokenizer: Tokenizer
    words: Tensor  # [vocabulary, width]
    max_tokens: int
    layers: int
    logit_scale: Tensor  # a cosine times this is a logit

    @abstractmethod
    def lay_out(self, prompts: Sequence[Prompt], token_budget: int) -> list[Layout]:
        """Cut the prompts, in order, into batches within the budget, or of one prompt."""

    @abstractmethod
    def encode(self, batch: Layout, context: Tensor) -> Tensor:
        """The prompts' features, [prompts, embedding].

        `context` is [..., width]; the prompts number its vectors in C order.
        """


def with_context(embedded: Tensor, symbols: Tensor, context: Tensor) -> Tensor:
    """Put the context vectors into the embedded tokens, wherever `symbols` asks for one."""
    if not context.numel():
        return embedded
    # Unlike indexing, `embedding` sums its gradient in a fixed order on a CPU.
    learned = functional.embedding((~symbols).clamp(min=0), context.flatten(0, -2))
    return torch.where(symbols[..., None] < 0, learned, embedded)


# The general text path: every prompt, padded to full length, through the library's own modules.


@dataclass(frozen=True, kw_only=True)
class PaddedTower(TextTower[PromptBatch]):
    forward: Callable[[Tensor], Tensor]  # token ids [prompts, max_tokens] -> [prompts, embedding]
    embedding: nn.Module  # the part of it that turns ids into vectors
    last_mlp: nn.Module | None = None  # of the last block, if only the last position is read

    def lay_out(self, prompts: Sequence[Prompt], token_budget: int) -> list[PromptBatch]:
        padding = (self.tokenizer.padding,)
        padded = [prompt + padding * (self.max_tokens - len(prompt)) for prompt in prompts]
        symbols = torch.tensor(padded, device=self.words.device)
        return [*map(PromptBatch, symbols.split(max(token_budget // self.max_tokens, 1)))]

    def encode(self, batch: PromptBatch, context: Tensor) -> Tensor:
        # An ordinary word holds each context vector's place, so that the library's own masks and
        # pooling treat it as one. Its embedding is then replaced.
        ids = batch.symbols.masked_fill(batch.symbols < 0, self.tokenizer.encode(ANY_WORD)[0])

        def insert_context(_module: nn.Module, _ids: object, embedded: Tensor) -> Tensor:
            return with_context(embedded, batch.symbols, context)

        def keep_last_position(_module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
            return inputs[0][:, -1:]  # its result is broadcast onto positions that nothing reads

        # Fused attention lacks the second derivative that the Fisher term needs.
        with ExitStack() as hooks, sdpa_kernel(SDPBackend.MATH), TextKernels():
            hooks.enter_context(self.embedding.register_forward_hook(insert_context))
            if self.last_mlp is not None:
                hooks.enter_context(self.last_mlp.register_forward_pre_hook(keep_last_position))
            return self.forward(ids)


# The costliest operations of both text paths, with cheaper derivatives than autograd's own.


def frozen_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear` for a weight and bias that need no gradient."""
    if suits_onednn(inputs, weight, 2**23):
        return _OneDnnLinear.apply(inputs, weight, bias)
    return functional.linear(inputs, weight, bias)


class TextKernels(TorchFunctionMode):
    """While it is entered, a frozen network's own layers use the functions of this module."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.linear and not kwargs:
            inputs, *parameters = args
            rows = frozen_linear(inputs.reshape(-1, inputs.shape[-1]), *parameters)
            return rows.view(*inputs.shape[:-1], -1)
        if func is functional.gelu and kwargs == {"approximate": "tanh"}:
            return tanh_gelu(*args)
        return func(*args, **(kwargs or {}))


def silu(inputs: Tensor) -> Tensor:
    """`functional.silu`. Its second derivative holds one wide tensor where autograd holds five."""
    return _Activate.apply(inputs, _SILU)


def tanh_gelu(inputs: Tensor) -> Tensor:
    """SigLIP's `functional.gelu`, for whose second derivative autograd makes dozens of passes."""
    return _Activate.apply(inputs, _TANH_GELU)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return onednn_linear(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return frozen_linear(gradient, ctx.weight.T), None, None


class _Activation(NamedTuple):
    value: Callable[[Tensor], Tensor]
    times_slope: Callable[[Tensor, Tensor], Tensor]  # of a factor and x
    curvature: Callable[[Tensor], Tensor]


class _Activate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, activation: _Activation) -> Tensor:
        ctx.save_for_backward(x)
        ctx.activation = activation
        return activation.value(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _TimesSlope.apply(gradient, *ctx.saved_tensors, ctx.activation), None


class _TimesSlope(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, factor: Tensor, x: Tensor, activation: _Activation) -> Tensor:
        ctx.save_for_backward(factor, x)
        ctx.activation = activation
        return activation.times_slope(factor, x)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        factor, x = ctx.saved_tensors
        through_x = ctx.activation.curvature(x).mul_(factor).mul_(gradient)
        return ctx.activation.times_slope(gradient, x), through_x, None


def _silu_curvature(x: Tensor) -> Tensor:
    """s (1 - s) (2 + x - 2 x s), with s = sigmoid(x)."""
    s = x.sigmoid()
    return torch.ops.aten.sigmoid_backward(torch.addcmul(x, x, s, value=-2).add_(2), s)


def _tanh_gelu_curvature(x: Tensor) -> Tensor:
    """The function is x s, with s = sigmoid(u) and u = a x + b x^3.

    So its curvature is s (1 - s) (2 u' + x u'' + x u'^2 (1 - 2 s)), and x u'' = 2 u' - 2 a.
    """
    a = math.sqrt(8 / math.pi)
    b = 0.044715 * a
    square = x.square()
    s = square.mul(b).add_(a).mul_(x).sigmoid_()
    slope = square.mul_(3 * b).add_(a)
    rest = torch.addcmul(x, x, s, value=-2).mul_(slope).add_(4).mul_(slope).sub_(2 * a)
    return torch.ops.aten.sigmoid_backward(rest, s)


_SILU = _Activation(functional.silu, torch.ops.aten.silu_backward, _silu_curvature)
_TANH_GELU = _Activation(
    partial(functional.gelu, approximate="tanh"),
    partial(torch.ops.aten.gelu_backward, approximate="tanh"),
    _tanh_gelu_curvature,
)
