"""Hashes of the code that a job runs."""

import ast
import copy
import hashlib
import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from frozencal.methods.declarations import Declaration, built_in, declared_in
from frozencal.methods.syntax import PACKAGE, syntax_tree
from frozencal.storage.files import Record, write_text
from frozencal.storage.keys import digest

_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_summaries: dict[str, Record] = {}  # of source files, by their content


@cache
def method_key(declaration: Declaration) -> str:
    """Hash one method, those it calls, and all else that its file and their files run."""
    files = [declaration.file, *(each.file for each in built_in(declaration.kind).values())]
    others = {each.definition.name: each for file in files[::-1] for each in declared_in(file)}
    used = [others.pop(declaration.definition.name)]
    texts = []
    for each in used:  # grows as calls are found
        nodes = [each.definition, *_outside_methods(each.file)]
        texts += [_code_of(node) for node in nodes]
        mentioned = re.findall(r"\w+", " ".join(texts))
        used += [others.pop(name) for name in mentioned if name in others]
    return digest([texts, sorted({code_key(each.file) for each in used})])


@cache
def code_key(script: Path) -> str:
    """Hash a script and all that it imports of this package, but for the methods."""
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
        code = digest([_code_of(node) for node in _outside_methods(file)])
        imports = [name for name in _imported_names(syntax_tree(file)) if PACKAGE.name in name]
        _summaries[content] = {"code": code, "imports": imports}
    return _summaries[content]


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Like ast.walk, but several times quicker for not entering expressions."""
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from _statements(child)


def _outside_methods(file: Path) -> list[ast.stmt]:
    methods = [each.definition for each in declared_in(file)]
    tree = syntax_tree(file)
    return [node for node in tree.body[bool(ast.get_docstring(tree)) :] if node not in methods]


@cache
def _code_of(node: ast.stmt) -> str:
    """Without comments, docstrings or layout."""
    node = copy.deepcopy(node)
    for each in _statements(node):
        if isinstance(each, _DOCUMENTED) and ast.get_docstring(each) is not None:
            del each.body[0]
    return ast.unparse(node)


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
