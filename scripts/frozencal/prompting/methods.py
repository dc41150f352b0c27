"""The prompt methods of the CalShift paper, and the recipes that prompts are trained with."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from frozencal.heads import Run
from frozencal.registry import Registry, Role

# The recipes. docs/prompting.md explains each field.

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


# The methods. Each says which penalties it adds to CoOp's loss.


@dataclass(frozen=True)
class Penalties:
    """The weight of each penalty in the loss."""

    fisher: float = 0
    misalignment: float = 0


PromptMethod = TypeVar("PromptMethod", bound=Callable[..., Penalties])
PROMPT_METHODS: Registry[Callable[..., Penalties]] = Registry("prompt_method")


def prompt_method(*, title: str, role: Role) -> Callable[[PromptMethod], PromptMethod]:
    def register(function: PromptMethod) -> PromptMethod:
        PROMPT_METHODS.add(function.__name__, function)
        return function

    return register


def penalties_of(run: Run) -> Penalties:
    return PROMPT_METHODS[run.method](Penalties(), **run.params)


@prompt_method(title="Zero-shot", role="untrained")
def zero_shot(penalties: Penalties) -> Penalties:
    """The class names in a written prompt, with no training."""
    return penalties


@prompt_method(title="CoOp", role="baseline")
def coop(penalties: Penalties) -> Penalties:
    """Learns the words before the class name, by cross-entropy."""
    return penalties


@prompt_method(title="CoOp + Fisher", role="paper_proposal")
def coop_fim(penalties: Penalties, lambda1: float) -> Penalties:
    """CoOp with a penalty on the Fisher information of the learned words."""
    return replace(penalties, fisher=lambda1)


@prompt_method(title="CoOp + CMP", role="paper_proposal")
def coop_cmp(penalties: Penalties, lambda2: float) -> Penalties:
    """CoOp with the confidence misalignment penalty."""
    return replace(penalties, misalignment=lambda2)


@prompt_method(title="CalShift", role="paper_proposal")
def calshift(penalties: Penalties, lambda1: float, lambda2: float) -> Penalties:
    """CoOp with both the Fisher and the confidence misalignment penalty."""
    return Penalties(lambda1, lambda2)
