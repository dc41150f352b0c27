"""The text features of every class as a function of the context, within a memory budget."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from frozencal.prompting.text.tower import Prompt, PromptBatch, TextTower
from frozencal.records.arrays import Array
from frozencal.records.heads import Head, Run
from frozencal.training.devices import is_out_of_memory

# What a step was measured to hold for each token, layer and unit of width, by derivative order.
FLOATS_HELD = {1: 16, 2: 42}

Tensors = tuple[Tensor, ...]
Result = TypeVar("Result")


class DivergedError(ArithmeticError):
    """A prompt left the finite numbers. That is a result to report, not a failed job."""


class PromptEncoder:
    """Encodes all classes at once if they fit, else in chunks that are recomputed for gradients."""

    def __init__(
        self, tower: TextTower[Any], prompts: Sequence[Prompt], memory_mb: float, order: int = 1
    ) -> None:
        self.tower, self.prompts = tower, prompts
        token_bytes = 4 * FLOATS_HELD[order] * tower.layers * tower.words.shape[1]
        self.chunks = tower.lay_out(prompts, int(memory_mb * 2**20 / token_bytes))

    def __call__(self, context: Tensor) -> Tensor:
        """The rows that turn a unit-length image feature into logits: [classes, embedding]."""
        return _class_rows(self.tower, self._vectors(context))

    @torch.no_grad()
    def frozen_vectors(self, context: Tensor | None = None) -> Tensor:
        """The text vectors as the tower gives them, without a gradient."""
        given = self.tower.words[:0] if context is None else context
        return self.shrinking(lambda: self._vectors(given))

    def shrinking(self, work: Callable[[], Result]) -> Result:
        """Return `work()`, halving the chunks for as long as it runs out of memory."""
        while True:
            try:
                return work()
            except RuntimeError as error:
                if not is_out_of_memory(error) or len(self.chunks) == len(self.prompts):
                    raise
            largest = max(chunk.symbols.numel() for chunk in self.chunks)
            self.chunks = self.tower.lay_out(self.prompts, largest // 2)
            print(f"out of memory: going on with the classes in {len(self.chunks)} chunks")

    def _vectors(self, context: Tensor) -> Tensor:
        if len(self.chunks) == 1:
            return self.tower.encode(self.chunks[0], context)
        passes = (partial(self._encode_chunk, chunk) for chunk in self.chunks)
        return torch.cat([_Recomputed.apply(each, context)[0] for each in passes])

    def _encode_chunk(self, chunk: PromptBatch, context: Tensor) -> Tensors:
        return (self.tower.encode(chunk, context),)


def text_head(
    run: Run, tower: TextTower[Any], vectors: Tensor, extras: Mapping[str, Array]
) -> Head:
    """The head that the classes' text vectors amount to.

    SigLIP's logit bias is left out: it is the same for every class, so a softmax cancels it.
    """
    weight = _class_rows(tower, vectors).cpu().numpy()
    if not np.isfinite(weight).all():
        raise DivergedError("its text features are not finite")
    return Head(run, weight, np.zeros(len(weight), np.float32), unit_length=True, extras=extras)


def _class_rows(tower: TextTower[Any], vectors: Tensor) -> Tensor:
    return tower.logit_scale * functional.normalize(vectors, dim=1)


class _Recomputed(torch.autograd.Function):
    """A function that keeps only its inputs, and whose derivatives do the same.

    `torch.utils.checkpoint` saves nothing under a second derivative: the graph of the first one
    holds on to everything that was recomputed.
    """

    @staticmethod
    def forward(ctx: Any, function: Callable[..., Tensors], *inputs: Tensor) -> Tensors:
        ctx.function = function
        ctx.save_for_backward(*inputs)
        return function(*inputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        pull_back = partial(_pull_back, ctx.function, len(inputs))
        return None, *_Recomputed.apply(pull_back, *inputs, *gradients)


def _pull_back(function: Callable[..., Tensors], input_count: int, *tensors: Tensor) -> Tensors:
    """From the function's inputs and its outputs' gradients to its inputs' gradients."""
    inputs, gradients = tensors[:input_count], tensors[input_count:]
    nested = torch.is_grad_enabled()  # within the next derivative's own pull-back
    if not nested:
        inputs = tuple(tensor.detach().requires_grad_() for tensor in inputs)
    with torch.enable_grad():
        return torch.autograd.grad(function(*inputs), inputs, gradients, create_graph=nested)
