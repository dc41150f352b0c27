"""From class names to prompts, and the context that they start from."""

from collections.abc import Sequence
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any

import torch
from torch import Tensor

from frozencal.errors import InputError
from frozencal.prompting.tower import TextTower
from frozencal.prompting.tree import Prompt

CONTEXT_DEVIATION = 0.02


def written_prompts(tower: TextTower, names: Sequence[str], template: str) -> list[Prompt]:
    """Zero-shot prompts: each name in the template's `{}`."""
    return [
        _close(tower, name, _tokenizer().encode(template.replace("{}", name))) for name in names
    ]


def context_prompts(
    tower: TextTower, names: Sequence[str], context: Tensor, name_position: str
) -> list[Prompt]:
    """CoOp's prompts, for a context of [length, width] or [classes, length, width]."""
    length = context.shape[-2]
    before_name = {"end": length, "middle": length // 2, "front": 0}[name_position]
    prompts = []
    for label, name in enumerate(names):
        first = label * length if context.ndim == 3 else 0
        slots = [~index for index in range(first, first + length)]
        # As in CoOp, the full stop is read with the name: a closing bracket joins it in one token.
        tokens, name_length = _tokenizer().encode(f"{name}."), len(_tokenizer().encode(name))
        body = slots[:before_name] + tokens[:name_length] + slots[before_name:]
        prompts.append(_close(tower, name, body + tokens[name_length:]))
    return prompts


def initial_context(
    tower: TextTower, classes: int | None, length: int, words: str | None, seed: int
) -> Tensor:
    """Random vectors, or those of `words`: one set, or with `classes` one for each."""
    sets = () if classes is None else (classes,)
    if words and (tokens := _tokenizer().encode(words)):
        return tower.words[tokens].repeat(*sets, 1, 1)
    generator = torch.Generator().manual_seed(seed)
    noise = torch.randn(*sets, length, tower.words.shape[1], generator=generator)
    return (CONTEXT_DEVIATION * noise).to(tower.words)


def _close(tower: TextTower, name: str, body: Sequence[int]) -> Prompt:
    prompt = (_tokenizer().sot_token_id, *body, _tokenizer().eot_token_id)
    if len(prompt) > tower.max_tokens:
        raise InputError(
            f'The prompt of the class "{name}" has {len(prompt)} tokens, and the text tower reads '
            f"{tower.max_tokens}. Give the class a shorter name under the dataset's `names`, or "
            "shorten the context or the template."
        )
    return prompt


@cache
def _tokenizer() -> Any:
    """open_clip's tokenizer without the rest of its package, which takes seconds to import."""
    package: Any = find_spec("open_clip")
    spec: Any = PathFinder.find_spec("tokenizer", package.submodule_search_locations)
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.SimpleTokenizer()
