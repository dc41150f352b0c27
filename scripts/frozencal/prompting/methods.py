"""The prompt methods of the CalShift paper. Each says which penalties it adds to CoOp's loss."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from frozencal.methods.registry import Registry
from frozencal.records.heads import Run
from frozencal.records.methods import Role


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
