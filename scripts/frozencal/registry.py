"""Methods of every kind: what is known of one, how it is declared, and how it is found by name."""

import ast
import runpy
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

from frozencal.errors import InputError, did_you_mean

# What the rest of the code may know about a method.

Role = Literal[
    "baseline",  # what the others of its kind are compared with
    "untrained",  # needs no training images
    "paper_proposal",  # what a paper puts forward
    "paper_rival",  # what the probing paper tests its proposals against
    "paper",  # the rest of the probing paper's nine
    "converged",  # solved to its optimum, with no epochs to tune
    "few_shot",  # uses the class names, with no pass through the text tower to train
    "given",  # a user's own predictions
    "other",
]


@dataclass(frozen=True)
class Method:
    name: str
    title: str
    summary: str = ""  # one sentence for the report
    role: Role = "other"
    mixes: bool = False  # it is a mix of other heads
    caveat: str = ""  # goes beside any verdict that rests on this method


def calibrators_for(
    method: Method, listed: Sequence[Method], baseline_on_all: bool
) -> list[Method]:
    """Which of the `listed` calibrators go on top of a method's heads."""
    if method.role in {"baseline", "converged", "given"}:
        return list(listed)
    return [each for each in listed if each.role == "baseline" and baseline_on_all]


PACKAGE = Path(__file__).resolve().parent


@cache
def syntax_tree(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes())
    except SyntaxError as error:
        raise InputError(f"{file}, line {error.lineno}: {error.msg}. Mend the Python.") from error


# Find declared methods by reading their files, without running them.
#
# A method is a top-level function or class under one of the decorators in `BUILT_IN`:
#
#     @objective(title="Focal loss", role="paper")
#     def focal(logits, gamma):
#         '''The docstring's first line is its sentence in the report.'''

# Each decorator, and the files that hold the built-in methods of its kind.
BUILT_IN = {
    "objective": "probing/objectives.py",
    "head": "probing/converged.py",
    "prompt_method": "prompting/methods.py",
    "few_shot_head": "few_shot/built_in.py",
    "calibrator": "calibrators.py",
    "metric": "metrics.py",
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


# The methods of one kind, by name, as their decorators register them.

Entry = TypeVar("Entry")


class Registry(Mapping[str, Entry]):
    """Built-in entries are imported on first use. A user's join when their file is imported."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self._entries: dict[str, Entry] = {}

    @property
    def built_in_names(self) -> list[str]:
        return list(built_in(self.kind))

    def add(self, name: str, entry: Entry) -> None:
        self._entries[name] = entry

    def __getitem__(self, name: str) -> Entry:
        _import_built_in(self.kind)
        if name not in self._entries:
            raise InputError(
                f'There is no {self.kind} "{name}"{did_you_mean(name, self)}. Choose from: '
                f"{', '.join(self)}. For one of your own, import the file that defines it first."
            )
        return self._entries[name]

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    def __iter__(self) -> Iterator[str]:
        """Built-in names in the order of their files, then users'."""
        _import_built_in(self.kind)
        return iter(dict.fromkeys([*self.built_in_names, *self._entries]))

    def __len__(self) -> int:
        return len(list(iter(self)))


@cache
def _import_built_in(kind: str) -> None:
    for file in {each.file for each in built_in(kind).values()}:
        import_module(".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts))


def load_plugins(files: Iterable[str | Path]) -> None:
    """Run users' files, so that their methods register."""
    for file in files:
        run_plugin(file)


def run_plugin(file: str | Path) -> dict[str, Any]:
    try:
        return runpy.run_path(str(file), run_name=f"{Path(file).stem}_plugin")
    except InputError:
        raise
    except Exception as error:
        raise failure_in(str(file), "cannot be imported", error) from error


def failure_in(file: str, what: str, error: Exception) -> InputError:
    """Name the last line of a user's `file` that ran, in place of a traceback."""
    lines = [at.lineno for at in traceback.extract_tb(error.__traceback__) if at.filename == file]
    place = f"{file}, line {lines[-1]}" if lines else file
    return InputError(f"{place}: {what}. {type(error).__name__}: {error}")
