"""Hashes of the code that a job can reach, less comments and docstrings.

Source is read, never run. A file is a list of top-level statements. Reaching a name reaches the
statements that define it, all that they name in turn, and what their file runs on import.
"""

import ast
import hashlib
import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from frozencal import _EXPORTS
from frozencal.files import digest, write_text
from frozencal.registry import BUILT_IN, PACKAGE, Declaration, built_in, declared_in, syntax_tree

# An exclusion is a "folder/", a "file.py" or a "file.py:name", from the package's top.
# These can stop a job, but cannot change its result.
_GUARDS = ("files.py:require_unchanged", "files.py:require_unchanged_code")
# What is fetched, or trained at length, does not depend on how it travels or is stored.
STORAGE = ("files.py", "arrays.py")
# A job that reads one of these registries may run any entry. A job that finds any other method
# by name needs it in its key, so its planner adds `method_key`.
_KINDS_RUN_TOGETHER = ("calibrator", "metric")
# Any other decorator may store what it is given, which then runs without being named.
_PLAIN_DECORATORS = {
    "dataclass", "cache", "lru_cache", "contextmanager", "overload", "inference_mode", "tuned_cpu",
}  # fmt: skip

ON_IMPORT = ""  # stands for what runs whenever a file is imported
_ANY_NAME = "?"  # stands for a name that is known only at run time

Place = tuple[Path, str]  # a file, and a name in it such as `np.sum`


class Statement(NamedTuple):
    code: str  # a hash
    defines: list[str]
    uses: list[str]  # dotted names; `METRICS["ece"]` is METRICS.ece
    imports: list[list[str]]  # each is a name, what it then means, and the import that runs
    registry_of: str = ""  # a kind of method
    method_of: str = ""


@cache
def part_key(module: str, *names: str, without: tuple[str, ...] = ()) -> str:
    """Hash what some top-level names of a module can reach, or all its names.

    The module's path starts at the package's top, and so do the exclusions in `without`.
    """
    if missing := set(names) - _definitions(PACKAGE / module).keys():
        raise LookupError(f"{module} does not define {sorted(missing)}")
    return _key(PACKAGE / module, names, without, _KINDS_RUN_TOGETHER)


@cache
def method_key(declaration: Declaration) -> str:
    """Hash one method and all that it can reach, other methods included."""
    return _key(declaration.file, [declaration.definition.name], (), BUILT_IN)


def _key(start: Path, names: Iterable[str], without: Iterable[str], kinds: Collection[str]) -> str:
    code, folders = {}, set()
    for file, statements in reach(start, names, (*_GUARDS, *without), kinds).items():
        if hashes := [each.code for each in statements if each.code]:
            # A user's files may move together without changing the key.
            beside = "" if file == start else os.path.relpath(file, start.parent)
            code[_in_package(file) or beside] = hashes
            folders |= {file.parent} if _in_package(file) else set()
    return digest([code, sorted(asset for folder in folders for asset in _assets(folder))])


@cache
def _assets(package: Path) -> list[str]:
    """Templates and data files count as code of the modules beside them."""
    found = []
    for path in package.glob("[!._]*"):
        if path.is_dir() and not (path / "__init__.py").exists():
            found += _assets(path)
        elif path.is_file() and path.suffix != ".py":
            found.append(_hash(path.name.encode() + path.read_bytes().replace(b"\r\n", b"\n")))
    return found


# Following names


def reach(
    start: Path, names: Iterable[str], without: Iterable[str], kinds: Collection[str]
) -> dict[Path, list[Statement]]:
    """The statements that can run, in their files' order. Only registries of `kinds` are opened."""
    left_out = tuple(f"{each}:" if ":" in each else each for each in without)
    own = (each for each in _statements(start) if each.uses or not each.imports)
    names = names or [name for each in own if not each.method_of for name in each.defines]
    pending = [(start, name) for name in [ON_IMPORT, *names]]
    seen, reached = set(), defaultdict[Path, set[int]](set)
    while pending:
        file, name = place = pending.pop()
        if place in seen or f"{_in_package(file)}:{name.partition('.')[0]}:".startswith(left_out):
            continue
        seen.add(place)
        numbers, places, registries = _look_up(file, name)
        reached[file].update(numbers)
        pending += places
        for kind in registries.intersection(kinds):
            methods = [*built_in(kind).values(), *declared_in(start)]
            pending += [(each.file, each.definition.name) for each in methods if each.kind == kind]
    return {file: [_statements(file)[n] for n in sorted(found)] for file, found in reached.items()}


@cache
def _look_up(file: Path, name: str) -> tuple[list[int], set[Place], set[str]]:
    """A name's statements by number, the places that they lead to, and the registries they read."""
    root, _, member = name.partition(".")
    places, registries, definitions = {(file, ON_IMPORT)}, set(), _definitions(file)
    if file == PACKAGE / "__init__.py":  # it exports its names lazily
        for public in _EXPORTS.keys() & (_EXPORTS if root == _ANY_NAME else {root}):
            places |= _follow(file, f"{PACKAGE.name}.{_EXPORTS[public]}.{public}")
    if root == _ANY_NAME:
        for each in _statements(file):
            if each.method_of and _in_package(file):
                registries.add(each.method_of)
            else:
                places |= {(file, defined) for defined in each.defines}
    numbers = [*definitions.get(root, []), *definitions.get("*", [])]
    for each in (_statements(file)[number] for number in numbers):
        places |= {(file, used) for used in each.uses}
        for bound, meaning, imported in each.imports:
            places |= {(module, ON_IMPORT) for module in _files_along(file, imported)[0]}
            for first, dot, rest in (used.partition(".") for used in [name, *each.uses]):
                if first and bound in (first, "*"):
                    places |= _follow(file, meaning.replace("*", first) + dot + rest)
        if each.registry_of and (entry := member.partition(".")[0]) != "add":
            if method := built_in(each.registry_of).get(entry):
                places.add((method.file, method.definition.name))
            else:
                registries.add(each.registry_of)
    return numbers, places, registries


def _follow(file: Path, target: str) -> set[Place]:
    """Where an imported name leads. A module that is passed around may be asked for anything."""
    files, name = _files_along(file, target)
    return {(module, name or _ANY_NAME) for module in files[-1:]}


@cache
def _files_along(file: Path, target: str) -> tuple[list[Path], str]:
    """The packages and the module that an import passes through, and the name inside the last."""
    name, above = target.lstrip("."), file.absolute().parents
    if level := len(target) - len(name):
        return _descend(above[level - 1], name, is_package=True)
    if name.partition(".")[0] == PACKAGE.name:
        return _descend(PACKAGE.parent, name)
    found = (_descend(folder, name) for folder in ([] if _in_package(file) else above))
    return next((each for each in found if each[0]), ([], ""))


def _descend(folder: Path, name: str, is_package: bool = False) -> tuple[list[Path], str]:
    step, _, rest = name.partition(".")
    files = [folder / "__init__.py"] if is_package and "__init__.py" in _listing(folder) else []
    if f"{step}.py" in _listing(folder):
        return [*files, folder / f"{step}.py"], rest
    if step in _listing(folder):
        deeper, rest = _descend(folder / step, rest, is_package=True)
        return (files + deeper, rest) if deeper else (files, name)
    return files, name


@cache
def _listing(folder: Path) -> set[str]:
    # By listing, so that a class `Logits` is not taken for logits.py where case is ignored.
    with suppress(OSError):
        return set(os.listdir(folder))
    return set()


@cache
def _in_package(file: Path) -> str:
    """The path from the package's top, and "" for a user's file."""
    return file.relative_to(PACKAGE).as_posix() if file.is_relative_to(PACKAGE) else ""


# Reading a file

_READER = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
_remembered: dict[str, list[Any]] = {}  # statements, by the hash of their file
_in_use: dict[str, list[Statement]] = {}
_files_read: set[Path] = set()


@contextmanager
def remembering_code(memory: Path) -> Iterator[None]:
    """Keep what parsing found between runs, since it is most of the time that planning takes."""
    with suppress(OSError, ValueError):  # only a shortcut, so it may be missing or damaged
        _remembered.update(json.loads(memory.read_bytes()))
    yield
    if _in_use.keys() - _remembered.keys():
        write_text(memory, json.dumps(_in_use))


def source_files() -> list[Path]:
    """All of this package, and the users' files that have entered a key."""
    return sorted({*PACKAGE.rglob("*.py"), *(file.resolve() for file in _files_read)})


@cache
def _statements(file: Path) -> list[Statement]:
    _files_read.add(file)
    reader = f"{sys.version} {_READER} {list(BUILT_IN)} {_in_package(file)}"
    content = _hash(reader.encode() + file.read_bytes())
    _in_use[content] = [Statement(*each) for each in _remembered.get(content) or _read(file)]
    return _in_use[content]


@cache
def _definitions(file: Path) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for number, statement in enumerate(_statements(file)):
        for name in statement.defines:
            found.setdefault(name, []).append(number)
    return found


def _read(file: Path) -> Iterator[Statement]:
    kinds: dict[ast.stmt, str] = {each.definition: each.kind for each in declared_in(file)}
    for node in syntax_tree(file).body:
        nodes: list[ast.AST] = []
        outline = _outline(node, nodes)
        imports = [each for inner in nodes for each in _imports(inner)]
        if isinstance(node, ast.Import | ast.ImportFrom):
            # An import always runs, but what a name means counts only where it is used.
            yield Statement("", [ON_IMPORT], [], [["", "", each[2]] for each in imports])
            yield from (Statement(" ".join(each), each[:1], [], [each]) for each in imports)
        elif outline and not _is_for_type_checkers(node):
            calls = [(_dotted(n.func), _text(n.args)) for n in nodes if isinstance(n, ast.Call)]
            defines = _defined_by(node, bool(_in_package(file)))
            uses = {name for inner in nodes for name in _names_in(inner)} - {*defines}
            if ON_IMPORT in defines:
                defines += [bound for bound, _, _ in imports]
            yield Statement(
                _hash(repr(outline).encode()),
                defines + [name for n in nodes if isinstance(n, ast.Global) for name in n.names],
                sorted(uses),
                imports,
                next((text for called, text in calls if called == "Registry"), ""),
                kinds.get(node, ""),
            )


def _outline(node: Any, nodes: list[ast.AST]) -> Any:
    """A syntax tree as plain values, without docstrings. What it holds is added to `nodes`."""
    if isinstance(node, list):
        return [found for each in node if (found := _outline(each, nodes))]
    if not isinstance(node, ast.AST):
        return repr(node)
    if isinstance(node, ast.Constant):
        return ["Constant", repr(node.value)]
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return None
    nodes.append(node)
    if isinstance(node, ast.Attribute | ast.Name) and (name := _dotted(node)):
        return name
    if isinstance(node, ast.Subscript) and _dotted(node.value) and _text([node.slice]):
        return ["item", _dotted(node.value), _text([node.slice])]
    fields = dict(ast.iter_fields(node))
    if isinstance(node, ast.Call) and _dotted(node.func).rpartition(".")[2] in BUILT_IN:
        # Like its docstring, these words of a method reach only the report.
        fields["keywords"] = [each for each in node.keywords if each.arg not in ("title", "caveat")]
    # Empty fields are left out, so that a later Python's new ones change no key.
    return [type(node).__name__, *([k, _outline(v, nodes)] for k, v in fields.items() if v)]


def _defined_by(node: ast.stmt, is_ours: bool) -> list[str]:
    """A statement's names, and ON_IMPORT if it may have an effect though none of them is used."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        names = [node.name]
        decorators = {_dotted(getattr(d, "func", d)).split(".")[-1] for d in node.decorator_list}
        has_effect = bool(decorators - _PLAIN_DECORATORS - BUILT_IN.keys())
        if not is_ours and not decorators & BUILT_IN.keys():  # a base may note its subclasses
            has_effect |= bool(getattr(node, "bases", None)) or node.name == "__getattr__"
    elif isinstance(node, ast.Assign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        names = [_dotted(each) for target in targets for each in getattr(target, "elts", [target])]
        calls = any(isinstance(each, ast.Call | ast.NamedExpr) for each in ast.walk(node))
        has_effect = not all(map(str.isidentifier, names)) or (calls and not is_ours)
    else:
        return [ON_IMPORT]
    return [*names, ON_IMPORT] if has_effect else names


def _is_for_type_checkers(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and _dotted(node.test) == "TYPE_CHECKING" and not node.orelse


def _names_in(node: ast.AST) -> Iterator[str]:
    if name := _dotted(node):
        is_open = re.match(r"(globals|locals|eval|exec|sys\.modules)\b", name)
        yield _ANY_NAME if is_open else name
    elif isinstance(node, ast.Subscript) and _dotted(node.value) and _text([node.slice]):
        yield from (f"{owner}.{_text([node.slice])}" for owner in _names_in(node.value))
    elif isinstance(node, ast.AnnAssign | ast.arg) and node.annotation:  # it may be in quotes
        yield from re.findall(r"\w[\w.]*", ast.unparse(node.annotation))
    elif isinstance(node, ast.Call):
        yield from (bound for bound, _, _ in _imports(node))


def _imports(node: ast.AST) -> Iterator[list[str]]:
    if isinstance(node, ast.Import):
        for alias in node.names:  # `import a.b` binds a, and `import a.b as c` binds a.b
            top = alias.name.partition(".")[0]
            yield [alias.asname or top, alias.name if alias.asname else top, alias.name]
    elif isinstance(node, ast.ImportFrom):
        origin = "." * node.level + (f"{node.module}." if node.module else "")
        yield from ([a.asname or a.name, origin + a.name, origin + a.name] for a in node.names)
    elif isinstance(node, ast.Call) and _dotted(node.func).endswith(
        ("import_module", "__import__")
    ):
        yield from (["<module>", module, module] for module in [_text(node.args)] if module)


def _dotted(node: ast.AST) -> str:
    """`a.b.c` as text, and "" for any other expression."""
    if isinstance(node, ast.Attribute):
        return (owner := _dotted(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _text(nodes: list[ast.expr]) -> str:
    """The content of the first node if it is a string literal, else ""."""
    value = nodes[0].value if nodes and isinstance(nodes[0], ast.Constant) else ""
    return value if isinstance(value, str) else ""


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
