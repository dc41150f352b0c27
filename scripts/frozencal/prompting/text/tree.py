"""Prompts merged into a tree of their beginnings.

In a causal text tower, a token's state depends only on the tokens before it. Prompts that
begin alike share those states, and padding needs none. Each node of the tree is computed once, and
attends to the nodes on its path from the root.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from frozencal.prompting.text.tower import Prompt, PromptBatch
from frozencal.records.arrays import Array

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
