"""The fast text path: CLIP's causal text tower, run on a tree of prompts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from frozencal.prompting.text.kernels import frozen_linear, silu
from frozencal.prompting.text.tokenizers import Tokenizer
from frozencal.prompting.text.tower import Prompt, TextTower, with_context
from frozencal.prompting.text.tree import Attention, PromptTree, grow_tree, split_prompts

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
