"""The general text path: every prompt, padded to full length, through the library's own modules."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from frozencal.prompting.text.kernels import TextKernels
from frozencal.prompting.text.tokenizers import ANY_WORD
from frozencal.prompting.text.tower import Prompt, PromptBatch, TextTower, with_context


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
