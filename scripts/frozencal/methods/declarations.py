"""Find declared methods by reading their files, without running them.

A method is a top-level function or class under one of the decorators in `BUILT_IN`:

    @objective(title="Focal loss", role="paper")
    def focal(logits, gamma):
        '''The docstring's first line is its sentence in the report.'''
"""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, get_args

from frozencal.errors import InputError
from frozencal.methods.syntax import PACKAGE, syntax_tree
from frozencal.records.methods import Method, Role

# Each decorator, and the files that hold the built-in methods of its kind.
BUILT_IN = {
    "objective": "training/objectives.py",
    "head": "heads/*.py",
    "prompt_method": "prompting/methods.py",
    "few_shot_head": "few_shot/*.py",
    "calibrator": "calibrators/*.py",
    "metric": "metrics/*.py",
}

Definition = ast.FunctionDef | ast.ClassDef


@dataclass(frozen=True)
class Declaration:
    kind: str  # its decorator
    method: Method
    parameters: tuple[str, ...]  # after the first argument; swept over a grid
    options: tuple[str, ...]  # keyword-only; read from the recipe
    file: Path
    definition: Definition

    @property
    def name(self) -> str:
        return self.method.name

    @property
    def user_file(self) -> str | None:
        return None if self.file.is_relative_to(PACKAGE) else str(self.file)


@cache
def built_in(kind: str) -> dict[str, Declaration]:
    files = sorted(PACKAGE.glob(BUILT_IN[kind]))
    return {each.name: each for file in files for each in declared_in(file) if each.kind == kind}


def built_in_methods(track: str) -> dict[str, Method]:
    """All that a study of the track "probing" or "prompting" can hold, calibrators included."""
    kinds = ["head"] if track == "probing" else ["prompt_method", "few_shot_head"]
    declared = (
        each for kind in ["objective", *kinds, "calibrator"] for each in built_in(kind).values()
    )
    return {each.name: each.method for each in declared}


@cache
def declared_in(file: Path) -> list[Declaration]:
    definitions = (node for node in syntax_tree(file).body if isinstance(node, Definition))
    return [found for node in definitions for found in _declarations(file, node)]


def _declarations(file: Path, node: Definition) -> Iterator[Declaration]:
    for decorator in node.decorator_list:
        call = decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
        kind = ast.unparse(call.func).rpartition(".")[2]
        if kind not in BUILT_IN:
            continue
        parameters: tuple[str, ...] = ()
        options: tuple[str, ...] = ()
        if isinstance(node, ast.FunctionDef):
            # A name that Python reserves, such as lambda, is spelt lambda_ in code.
            parameters = tuple(arg.arg.removesuffix("_") for arg in node.args.args[1:])
            options = tuple(arg.arg for arg in node.args.kwonlyargs)
        yield Declaration(kind, _method(file, node, kind, call), parameters, options, file, node)


def _method(file: Path, node: Definition, kind: str, call: ast.Call) -> Method:
    place = f"{file}, line {node.lineno}"
    given: dict[str, Any] = {"role": "converged" if kind == "head" else "other"}
    for keyword in call.keywords:
        if keyword.arg in {"name", "title", "role", "caveat", "mixes"}:
            if not isinstance(keyword.value, ast.Constant):
                raise InputError(f"{place}: write {keyword.arg} as plain text in quotes.")
            given[keyword.arg] = keyword.value.value
    if given["role"] not in get_args(Role):
        raise InputError(f"{place}: unknown role. Choose from: {', '.join(get_args(Role))}.")
    name = given.pop("name", node.name)
    summary = (ast.get_docstring(node) or "").partition("\n")[0]
    return Method(name, given.pop("title", name), summary, **given)
