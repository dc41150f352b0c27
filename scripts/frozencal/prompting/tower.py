"""CLIP's text tower, run on a tree of prompts."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from frozencal.prompting.kernels import frozen_linear, silu
from frozencal.prompting.tree import Attention, PromptTree

QUICK_GELU_SLOPE = 1.702


@dataclass(frozen=True)
class TextTower:
    weights: Mapping[str, Tensor]  # under open_clip's names, all on one device
    layers: int
    heads: int
    quick_gelu: bool

    @property
    def words(self) -> Tensor:
        """[vocabulary, width]"""
        return self.weights["token_embedding.weight"]

    @property
    def max_tokens(self) -> int:
        return len(self.weights["positional_embedding"])

    @property
    def logit_scale(self) -> Tensor:
        return self.weights["logit_scale"].exp()

    def encode(self, tree: PromptTree, context: Tensor) -> Tensor:
        """What `encode_text` gives for the tree's prompts: [prompts, embedding].

        `context` is [..., width]; the prompts number its vectors in C order.
        """
        # Rows are picked by `embedding` throughout: unlike indexing, its gradient is summed in a
        # fixed order on every device.
        states = self.words[tree.symbols.clamp(min=0)]
        if context.numel():
            learned = functional.embedding((~tree.symbols).clamp(min=0), context.flatten(0, -2))
            states = torch.where(tree.symbols[:, None] < 0, learned, states)
        states = states + self.weights["positional_embedding"][tree.positions]
        for layer in range(self.layers):
            block = f"transformer.resblocks.{layer}"
            asking = answering = self._norm(f"{block}.ln_1", states)
            attention = tree.from_nodes
            if layer == self.layers - 1:  # only the end tokens are read from here on
                states, asking = (functional.embedding(tree.ends, x) for x in (states, asking))
                attention = tree.from_ends
            states = states + self._attend(f"{block}.attn", asking, answering, attention)
            states = states + self._mlp(f"{block}.mlp", self._norm(f"{block}.ln_2", states))
        return self._norm("ln_final", states) @ self.weights["text_projection"]

    def _attend(self, name: str, asking: Tensor, answering: Tensor, attention: Attention) -> Tensor:
        """Written out, since fused attention lacks the second derivative of the Fisher term."""
        count, width = asking.shape
        groups, _, size, _ = attention.mask.shape
        weight = self.weights[f"{name}.in_proj_weight"].chunk(3)
        bias = self.weights[f"{name}.in_proj_bias"].chunk(3)
        queries, keys, values = map(frozen_linear, (asking, answering, answering), weight, bias)
        queries = functional.pad(queries, (0, 0, 0, groups * size - count))
        keys, values = (functional.embedding(attention.keys, x) for x in (keys, values))
        queries, keys, values = (
            x.view(groups, -1, self.heads, width // self.heads).transpose(1, 2)
            for x in (queries, keys, values)
        )
        scores = attention.mask.add(queries @ keys.mT, alpha=(width // self.heads) ** -0.5)
        mixed = (scores.softmax(-1) @ values).transpose(1, 2).reshape(-1, width)
        return self._linear(f"{name}.out_proj", mixed[:count])

    def _mlp(self, name: str, states: Tensor) -> Tensor:
        if not self.quick_gelu:
            hidden = functional.gelu(self._linear(f"{name}.c_fc", states))
            return self._linear(f"{name}.c_proj", hidden)
        # x sigmoid(ax) = silu(ax) / a, with both factors applied outside the wide layer.
        weight, bias = self._pair(f"{name}.c_fc")
        hidden = silu(frozen_linear(QUICK_GELU_SLOPE * states, weight, QUICK_GELU_SLOPE * bias))
        weight, bias = self._pair(f"{name}.c_proj")
        return bias.add(frozen_linear(hidden, weight), alpha=1 / QUICK_GELU_SLOPE)

    def _linear(self, name: str, states: Tensor) -> Tensor:
        return frozen_linear(states, *self._pair(name))

    def _norm(self, name: str, states: Tensor) -> Tensor:
        return functional.layer_norm(states, states.shape[-1:], *self._pair(name))

    def _pair(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
