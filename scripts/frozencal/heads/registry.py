"""Declaring heads, finding them by name, and calling them with checks."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial, update_wrapper
from typing import Any, overload

import torch
from torch import Tensor

from frozencal.errors import InputError
from frozencal.heads.rows import TrainingRows
from frozencal.methods.registry import Registry, failure_in
from frozencal.records.methods import Role
from frozencal.records.recipe import Grid
from frozencal.training.devices import is_out_of_memory


class Solver:
    """The function of a `@head`, with its default grid."""

    def __init__(
        self, function: Callable[..., Any], grid: Grid, stop_early: bool, mixes: bool
    ) -> None:
        update_wrapper(self, function)
        self.function, self.grid, self.stop_early, self.mixes = function, grid, stop_early, mixes
        self.name, self.file = function.__name__, function.__code__.co_filename
        # By config key: a key that Python reserves, such as lambda, is spelt lambda_ in code.
        names = list(inspect.signature(function).parameters)[1:]
        self.parameters = {name.removesuffix("_"): name for name in names}
        HEADS.add(self.name, self)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        """Call the bare function, so that one head can build on another."""
        return self.function(*arguments, **named)

    def whole_grid(self, changes: Grid) -> Grid:
        """The default grid with `changes`, in the order of the function's parameters."""
        grid = {**self.grid, **changes}
        if grid.keys() != self.parameters.keys():
            raise self._error(
                f"takes the parameters {sorted(self.parameters)}, but its grid gives "
                f"{sorted(grid)}. Make the two agree"
            )
        return {key: sorted(set(map(float, grid[key]))) for key in self.parameters}

    def solve(self, rows: TrainingRows, params: Mapping[str, float]) -> tuple[Tensor, Tensor]:
        """The weight and the bias, beside the rows on their device."""
        try:
            found = self.function(rows, **{self.parameters[key]: params[key] for key in params})
        except Exception as error:
            if isinstance(error, InputError) or is_out_of_memory(error):
                raise
            raise failure_in(self.file, f"head {self.name} failed", error) from error
        like = rows.class_means
        expected = [tuple(like.shape), (len(like),)]
        parts = found if isinstance(found, tuple | list) else [found]
        shapes = [tuple(part.shape) if hasattr(part, "shape") else part for part in parts]
        if shapes != expected:
            raise self._error(
                f"must return a weight and a bias of the shapes {expected}, but returned {shapes}"
            )
        weight, bias = (torch.as_tensor(part).detach().to(like) for part in parts)
        return weight, bias

    def _error(self, problem: str) -> InputError:
        line = self.function.__code__.co_firstlineno
        return InputError(f"{self.file}, line {line}: head {self.name} {problem}.")


HEADS: Registry[Solver] = Registry("head")


@overload
def head(function: Callable[..., Any]) -> Solver: ...
@overload
def head(
    *,
    title: str = "",
    role: Role = "converged",
    caveat: str = "",
    grid: Grid | None = None,
    stop_early: bool = False,
    mixes: bool = False,
) -> Callable[[Callable[..., Any]], Solver]: ...
def head(
    function: Callable[..., Any] | None = None,
    *,
    title: str = "",
    role: Role = "converged",
    caveat: str = "",
    grid: Grid | None = None,
    stop_early: bool = False,
    mixes: bool = False,
) -> Solver | Callable[[Callable[..., Any]], Solver]:
    """Declare `function(rows, <parameters>)`, which returns a weight and a bias.

    `grid` gives each parameter's default values. The last parameter's are tried in rising order;
    with `stop_early`, only while validation NLL falls. A head that `mixes` others is
    `function(search)`, and returns a `Solution`. `title`, `role` and `caveat` are read from the
    source: see `methods.declarations`.
    """
    declare = partial(Solver, grid=grid or {}, stop_early=stop_early, mixes=mixes)
    return declare if function is None else declare(function)
