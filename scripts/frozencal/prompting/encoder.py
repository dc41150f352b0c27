"""The text features of every class as a function of the context, within a memory budget."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from frozencal.prompting.tower import TextTower
from frozencal.prompting.tree import Prompt, PromptTree, grow_tree, split_prompts
from frozencal.training.devices import is_out_of_memory

# What a step was measured to hold for each node, layer and unit of width, by derivative order.
FLOATS_HELD = {1: 16, 2: 42}

Tensors = tuple[Tensor, ...]


class PromptEncoder:
    """Encodes all classes at once if they fit, else in chunks that are recomputed for gradients."""

    def __init__(
        self, tower: TextTower, prompts: Sequence[Prompt], memory_mb: float, order: int = 1
    ) -> None:
        self.tower, self.prompts = tower, prompts
        node_bytes = 4 * FLOATS_HELD[order] * tower.layers * tower.words.shape[1]
        self.trees = self._grow(int(memory_mb * 2**20 / node_bytes))

    def __call__(self, context: Tensor) -> Tensor:
        """Features times CLIP's logit scale over their length: [classes, embedding]."""
        if len(self.trees) == 1:
            features = self.tower.encode(self.trees[0], context)
        else:
            chunks = (partial(self._encode_chunk, tree) for tree in self.trees)
            features = torch.cat([_Recomputed.apply(chunk, context)[0] for chunk in chunks])
        return self.tower.logit_scale * functional.normalize(features, dim=1)

    def shrinking(self, work: Callable[[], Any]) -> Any:
        """Return `work()`, halving the chunks for as long as it runs out of memory."""
        while True:
            try:
                return work()
            except RuntimeError as error:
                if not is_out_of_memory(error) or len(self.trees) == len(self.prompts):
                    raise
            self.trees = self._grow(max(len(tree.symbols) for tree in self.trees) // 2)
            print(f"out of memory: going on with the classes in {len(self.trees)} chunks")

    def _grow(self, max_nodes: int) -> list[PromptTree]:
        device = self.tower.words.device
        return [grow_tree(chunk, device) for chunk in split_prompts(self.prompts, max_nodes)]

    def _encode_chunk(self, tree: PromptTree, context: Tensor) -> Tensors:
        return (self.tower.encode(tree, context),)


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
