"""The fast text path: CLIP's causal text tower, run on a tree of prompts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from frozencal.arrays import Array
from frozencal.prompting.text_tower import (
    Prompt,
    PromptBatch,
    TextTower,
    Tokenizer,
    frozen_linear,
    silu,
    with_context,
)

# Prompts merged into a tree of their beginnings.
#
# In a causal text tower, a token's state depends only on the tokens before it. Prompts that begin
# alike share those states, and padding needs none. Each node of the tree is computed once, and
# attends to the nodes on its path from the root.

# Nodes that attend together. More repeat the shared keys less often, but mask more pairs.
QUERIES_PER_GROUP = 48


@dataclass(frozen=True)
class Attention:
    """Who attends to whom, in groups of one size, which keeps the cost linear in the nodes."""

    keys: Tensor  # [groups, keys] the nodes on any path of the group
    mask: Tensor  # [groups, 1, queries, keys] 0 on the query's own path, else -inf


@dataclass(frozen=True)
class PromptTree(PromptBatch):
    """Its `symbols` are its nodes."""

    positions: Tensor  # [nodes]
    ends: Tensor  # [prompts] each prompt's last node
    from_nodes: Attention
    from_ends: Attention


def grow_tree(prompts: Sequence[Prompt], device: torch.device) -> PromptTree:
    """Merge prompts that all begin with the start token."""
    nodes: dict[Prompt, int] = {}
    paths: list[list[int]] = []
    longest = max(map(len, prompts))
    for prompt in sorted(prompts):  # so that neighbouring nodes share most of their paths
        path = [0] * longest  # the root lies on every path, so it can pad them
        for position in range(len(prompt)):
            path[position] = nodes.setdefault(prompt[: position + 1], len(nodes))
            if len(paths) < len(nodes):
                paths.append(path.copy())
    ends = [nodes[prompt] for prompt in prompts]
    return PromptTree(
        symbols=torch.tensor([beginning[-1] for beginning in nodes], device=device),
        positions=torch.tensor([len(beginning) - 1 for beginning in nodes], device=device),
        ends=torch.tensor(ends, device=device),
        from_nodes=_group_attention(np.array(paths), device),
        from_ends=_group_attention(np.array([paths[end] for end in ends]), device),
    )


def split_prompts(prompts: Sequence[Prompt], max_nodes: int) -> list[Sequence[Prompt]]:
    """Cut the prompts, in order, into chunks of at most `max_nodes` nodes or of one prompt."""
    chunks: list[list[Prompt]] = []
    nodes: set[Prompt] = set()
    for prompt in prompts:
        beginnings = {prompt[: position + 1] for position in range(len(prompt))}
        nodes |= beginnings
        if not chunks or len(nodes) > max_nodes:
            chunks.append([])
            nodes = beginnings
        chunks[-1].append(prompt)
    return [*chunks]


def _group_attention(paths: Array, device: torch.device) -> Attention:
    """Group the queries whose [queries, longest] `paths` are given; the root fills the last."""
    count = math.ceil(len(paths) / QUERIES_PER_GROUP)
    groups = np.split(np.pad(paths, [(0, -len(paths) % count), (0, 0)]), count)
    seen = [np.unique(group) for group in groups]
    keys = np.zeros((count, max(map(len, seen))), np.int64)
    mask = np.full((count, 1, len(groups[0]), keys.shape[1]), -np.inf, np.float32)
    for index, (group, nodes) in enumerate(zip(groups, seen, strict=True)):
        keys[index, : len(nodes)] = nodes
        np.put_along_axis(mask[index, 0], np.searchsorted(nodes, group), 0, axis=1)
    return Attention(torch.from_numpy(keys).to(device), torch.from_numpy(mask).to(device))


# The tower that runs on such a tree.

QUICK_GELU_SLOPE = 1.702


@dataclass(frozen=True, kw_only=True)
class CausalTower(TextTower[PromptTree]):
    weights: Mapping[str, Tensor]  # under open_clip's names, all on one device
    heads: int
    quick_gelu: bool

    def lay_out(self, prompts: Sequence[Prompt], token_budget: int) -> list[PromptTree]:
        chunks = split_prompts(prompts, token_budget)
        return [grow_tree(chunk, self.words.device) for chunk in chunks]

    def encode(self, batch: PromptTree, context: Tensor) -> Tensor:
        states = with_context(self.words[batch.symbols.clamp(min=0)], batch.symbols, context)
        states = states + self.weights["positional_embedding"][batch.positions]
        for layer in range(self.layers):
            block = f"transformer.resblocks.{layer}"
            asking = answering = self._norm(f"{block}.ln_1", states)
            attention = batch.from_nodes
            if layer == self.layers - 1:  # only the end tokens are read from here on
                states, asking = (functional.embedding(batch.ends, x) for x in (states, asking))
                attention = batch.from_ends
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


def causal_tower(
    weights: Mapping[str, Tensor],
    tokenizer: Tokenizer,
    layers: int,
    heads: int,
    *,
    quick_gelu: bool,
) -> CausalTower:
    return CausalTower(
        tokenizer=tokenizer,
        words=weights["token_embedding.weight"],
        max_tokens=len(weights["positional_embedding"]),
        layers=layers,
        logit_scale=weights["logit_scale"].exp(),
        weights=weights,
        heads=heads,
        quick_gelu=quick_gelu,
    )
