"""How prompts and the demo's miniature are trained. docs/prompting.md explains each field."""

from dataclasses import dataclass
from typing import Literal

NamePosition = Literal["end", "middle", "front"]


@dataclass(frozen=True, kw_only=True)
class PromptRecipe:
    """The defaults are CoOp's."""

    epochs: int
    batch_size: int = 32
    learning_rate: float = 0.002
    context_length: int = 16
    context_words: str | None = None
    class_specific: bool = False
    name_position: NamePosition = "end"
    loss: Literal["cross_entropy", "symmetric"] = "cross_entropy"
    detach_weights: bool = False
    cmp_form: str = "published"
    fisher_scale: str = "mean"


@dataclass(frozen=True, kw_only=True)
class MiniatureRecipe:
    """Brief and gentle: a tower pushed harder ignores all but the name, context included."""

    image_size: int = 64
    views: int = 1
    steps: int = 150
    batch_size: int = 128
    learning_rate: float = 3e-4
    seed: int = 0


def template_list(template: str | list[str]) -> list[str]:
    """A dataset's `template` is one text or several."""
    return [template] if isinstance(template, str) else template
