"""Declaring objectives, finding them by name, and calling them with checks."""

import inspect
from collections.abc import Callable, Mapping
from functools import update_wrapper
from importlib import import_module
from typing import Any, overload

import torch
from torch import Tensor

from frozencal.errors import InputError, did_you_mean
from frozencal.methods.registry import Registry, failure_in, run_plugin
from frozencal.records.methods import Role
from frozencal.storage.files import PathLike
from frozencal.storage.freshness import require_unchanged
from frozencal.training.devices import is_out_of_memory
from frozencal.training.logits import Batch, Logits


class Objective:
    """A loss function, with the names of its grid parameters and its options."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        update_wrapper(self, function)
        self.function = function
        self.name = function.__name__
        self.file = function.__code__.co_filename
        arguments = inspect.signature(function).parameters.values()
        swept = [each.name for each in arguments if each.kind is each.POSITIONAL_OR_KEYWORD]
        self.options = [each.name for each in arguments if each.kind is each.KEYWORD_ONLY]
        if not swept or len(swept) + len(self.options) < len(arguments):
            raise self._error(
                "must take the logits and then plain named parameters, "
                f"as in: def {self.name}(logits, gamma)"
            )
        # By config key: a key that Python reserves, such as lambda, is spelt lambda_ in code.
        self.parameters = {name.removesuffix("_"): name for name in swept[1:]}
        OBJECTIVES.add(self.name, self)

    def __call__(self, *arguments: Any, **named: Any) -> Tensor:
        """Call the bare function, so that one objective can build on another."""
        return self.function(*arguments, **named)

    def losses(
        self, logits: Logits, params: Mapping[str, Tensor], options: Mapping[str, Any]
    ) -> Tensor:
        """Every sample's loss, [heads, batch]. `params` holds a [heads, 1] column per key."""
        if params.keys() != self.parameters.keys():
            raise self._error(
                f"takes the parameters {sorted(self.parameters)}, but its grid gives "
                f"{sorted(params)}. Make the two agree"
            )
        named = {self.parameters[key]: column for key, column in params.items()}
        named |= {option: options[option] for option in self.options if option in options}
        try:
            losses = self.function(logits, **named)
        except Exception as error:
            if isinstance(error, InputError) or is_out_of_memory(error):
                raise
            raise failure_in(self.file, f"objective {self.name} failed", error) from error
        expected = (logits.shape[0], logits.shape[2])
        found = tuple(losses.shape) if isinstance(losses, Tensor) else type(losses).__name__
        if found != expected:
            raise self._error(
                f"must return one loss per head and sample, shape {expected}, but returned "
                f"{found}. Do not average over the batch; classes are dimension 1 of the logits"
            )
        if logits.requires_grad and not losses.requires_grad:
            raise self._error("returned a loss without a gradient. Build it from the logits")
        return losses

    def mean_loss(
        self,
        values: Tensor,
        labels: Tensor,
        params: Mapping[str, float],
        recipe: Mapping[str, Any],
        *,
        seed: int = 0,
        step: int = 0,
    ) -> Tensor:
        """The scalar loss of one model's [batch, classes] logits, as a prompt needs it.

        `recipe` may hold `detach_weights` and `cmp_form`. Seed and step fix mixup's draws.
        """
        batch = Batch(labels, seed, step, recipe.get("detach_weights", False))
        columns = {key: values.new_full((1, 1), value) for key, value in params.items()}
        return torch.mean(self.losses(Logits(values.T.unsqueeze(0), batch), columns, recipe))

    def _error(self, problem: str) -> InputError:
        line = self.function.__code__.co_firstlineno
        return InputError(f"{self.file}, line {line}: objective {self.name} {problem}.")


OBJECTIVES: Registry[Objective] = Registry("objective")


@overload
def objective(function: Callable[..., Tensor]) -> Objective: ...
@overload
def objective(
    *, title: str = "", role: Role = "other", caveat: str = ""
) -> Callable[[Callable[..., Tensor]], Objective]: ...
def objective(
    function: Callable[..., Tensor] | None = None,
    *,
    title: str = "",
    role: Role = "other",
    caveat: str = "",
) -> Objective | Callable[[Callable[..., Tensor]], Objective]:
    """Declare `function(logits, <parameters>)`, which returns losses as [heads, batch].

    `title`, `role` and `caveat` are read from the source: see `methods.declarations`.
    """
    return Objective if function is None else Objective(function)


def load_objective(name: str, file: PathLike | None = None) -> Objective:
    """Find a built-in objective, or one in a user's file."""
    members = run_plugin(file) if file else vars(import_module("frozencal.training.objectives"))
    require_unchanged(*filter(None, [file]))
    found = {key: value for key, value in members.items() if isinstance(value, Objective)}
    if name not in found:
        raise InputError(
            f'{file or "frozencal"} has no objective "{name}"{did_you_mean(name, found)}. '
            "An objective is a top-level function marked with @objective."
        )
    return found[name]
