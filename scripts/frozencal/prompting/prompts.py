"""From class names to prompts, and the context that they start from."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from frozencal.errors import InputError
from frozencal.prompting.text.tower import Prompt, TextTower
from frozencal.records.prompts import NamePosition

CONTEXT_DEVIATION = 0.02


def written_prompts(tower: TextTower[Any], names: Sequence[str], template: str) -> list[Prompt]:
    """Zero-shot prompts: each name in the template's `{}`."""
    return [
        _framed(tower, name, tower.tokenizer.encode(template.replace("{}", name))) for name in names
    ]


def context_prompts(
    tower: TextTower[Any], names: Sequence[str], context: Tensor, name_position: NamePosition
) -> list[Prompt]:
    """CoOp's prompts, for a context of [length, width] or [classes, length, width]."""
    length = context.shape[-2]
    before_name = {"end": length, "middle": length // 2, "front": 0}[name_position]
    encode, prompts = tower.tokenizer.encode_after_a_word, []
    for label, name in enumerate(names):
        first = label * length if context.ndim == 3 else 0
        slots = [~index for index in range(first, first + length)]
        # As in CoOp, the full stop is read with the name: a closing bracket joins it in one token.
        tokens, name_length = encode(f"{name}."), len(encode(name))
        body = slots[:before_name] + tokens[:name_length] + slots[before_name:]
        prompts.append(_framed(tower, name, body + tokens[name_length:]))
    return prompts


def initial_context(
    tower: TextTower[Any], classes: int | None, length: int, words: str | None, seed: int
) -> Tensor:
    """Random vectors, or those of `words`: one set, or with `classes` one for each."""
    sets = () if classes is None else (classes,)
    if words and (tokens := tower.tokenizer.encode(words)):
        return tower.words[tokens].repeat(*sets, 1, 1)
    generator = torch.Generator().manual_seed(seed)
    noise = torch.randn(*sets, length, tower.words.shape[1], generator=generator)
    return (CONTEXT_DEVIATION * noise).to(tower.words)


def _framed(tower: TextTower[Any], name: str, body: Sequence[int]) -> Prompt:
    prompt = (*tower.tokenizer.start, *body, *tower.tokenizer.end)
    if len(prompt) > tower.max_tokens:
        raise InputError(
            f'The prompt of the class "{name}" has {len(prompt)} tokens, and the text tower reads '
            f"{tower.max_tokens}. Give the class a shorter name under the dataset's `names`, or "
            "shorten the context or the template."
        )
    return prompt
