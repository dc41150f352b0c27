"""What prompting needs of a text tower, whichever way it is computed."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from frozencal.prompting.text.tokenizers import Tokenizer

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
