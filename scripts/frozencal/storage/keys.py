"""Keys: hashes of settings and of the code that acts on them."""

import ast
import hashlib
import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from frozencal.storage.errors import InputError
from frozencal.storage.files import Record, write_text

PACKAGE = Path(__file__).resolve().parents[1]
BUILT_IN_OBJECTIVES = PACKAGE / "training" / "objectives.py"

_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_summaries: dict[str, Record] = {}  # of source files, by their content


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@cache
def syntax_tree(file: Path) -> ast.Module:
    """The code of a file, without comments, docstrings or layout."""
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError as error:
        raise InputError(f"{file}, line {error.lineno}: {error.msg}. Mend the Python.") from error
    for node in _statements(tree):
        if isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
            del node.body[0]
    return tree


def objectives_in(file: Path) -> dict[str, ast.FunctionDef]:
    """The functions under `@objective`, found without importing torch."""
    return {
        node.name: node
        for node in syntax_tree(file).body
        if isinstance(node, ast.FunctionDef)
        and any(
            ast.unparse(getattr(mark, "func", mark)).rpartition(".")[2] == "objective"
            for mark in node.decorator_list
        )
    }


@cache
def objective_key(file: Path, name: str) -> str:
    """Hash one objective, those it calls, and the file's code outside any objective."""
    objectives = objectives_in(BUILT_IN_OBJECTIVES) | objectives_in(file)
    used: list[ast.AST] = [objectives.pop(name)]
    used += [node for each in (BUILT_IN_OBJECTIVES, file) for node in _outside_objectives(each)]
    for node in used:  # grows as calls are found
        mentioned = re.findall(r"\w+", ast.unparse(node))
        used += [objectives.pop(other) for other in mentioned if other in objectives]
    return digest([ast.unparse(node) for node in used])


@cache
def code_key(script: Path) -> str:
    """Hash a script and all that it imports of this package, but for the objectives."""
    files = [script]
    for file in files:  # grows as imports are found
        files += [found for found in _imported_by(file) if found not in files]
    return digest(sorted(_file_key(file) for file in files))


@contextmanager
def remembering_code(memory: Path) -> Iterator[None]:
    """Keep what parsing found between runs, since it is most of the time that planning takes."""
    remembered: dict[str, Record] = {}
    with suppress(OSError, ValueError):  # only a shortcut, so it may be missing or damaged
        remembered = json.loads(memory.read_bytes())
    _summaries.update(remembered)
    yield
    if _summaries != remembered:
        write_text(memory, json.dumps(_summaries))


@cache
def _summary(file: Path) -> Record:
    parser = sys.version.encode() + Path(__file__).read_bytes()
    content = hashlib.sha256(parser + file.read_bytes()).hexdigest()
    if content not in _summaries:
        code = digest([ast.unparse(node) for node in _outside_objectives(file)])
        imports = [name for name in _imported_names(syntax_tree(file)) if PACKAGE.name in name]
        _summaries[content] = {"code": code, "imports": imports}
    return _summaries[content]


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Like ast.walk, but several times quicker for not entering expressions."""
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from _statements(child)


def _outside_objectives(file: Path) -> list[ast.stmt]:
    objectives = objectives_in(file).values()
    return [node for node in syntax_tree(file).body if node not in objectives]


@cache
def _file_key(file: Path) -> str:
    code = _summary(file)["code"]
    if not file.is_relative_to(PACKAGE):
        return digest(code)
    # Templates and data files count as code of the modules beside them.
    assets = [
        hashlib.sha256(asset.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
        for asset in sorted(file.parent.rglob("[!.]*"))
        if asset.suffix in {".csv", ".tsv", ".txt", ".json", ".html", ".j2", ".css", ".js"}
        and _package_of(asset) == file.parent
    ]
    return digest([code, assets])


def _package_of(asset: Path) -> Path:
    return next(folder for folder in asset.parents if (folder / "__init__.py").exists())


@cache
def _imported_by(file: Path) -> list[Path]:
    found = []
    for module in _summary(file)["imports"]:
        root, *parts = module.split(".")
        # What wraps a job cannot change its result.
        if root == PACKAGE.name and parts and parts[:2] != ["runtime", "job"]:
            stem = PACKAGE.joinpath(*parts)
            found += [f for f in (stem.with_suffix(".py"), stem / "__init__.py") if _is_named(f)]
    return list(dict.fromkeys(found))


def _is_named(file: Path) -> bool:
    # By listing, so that a class `Logits` is not taken for logits.py where case is ignored.
    return file.parent.is_dir() and file.name in {entry.name for entry in file.parent.iterdir()}


def _imported_names(tree: ast.Module) -> Iterator[str]:
    for node in _statements(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
