"""The parts of the code that can run, once some part does."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from frozencal.methods.declarations import BUILT_IN, built_in
from frozencal.methods.syntax import PACKAGE
from frozencal.plan.source.modules import ON_IMPORT, module_at
from frozencal.plan.source.outline import QUOTED, WHOLE_MODULE

_IMPORT_ROOT = PACKAGE.parent
_TOP = str(PACKAGE / "__init__.py")


class Place(NamedTuple):
    file: Path
    name: str
    as_message: bool = False  # its result is used only as a message


class EveryMethod(NamedTuple):
    """A registry is read with a name that is known only at run time."""

    kind: str


def reach(starts: Iterable[Place], left_out: Iterable[Path], kinds: Iterable[str]) -> set[Place]:
    """Follow references, but not into `left_out`, and into all of a registry only for `kinds`."""
    pending, found = list(starts), set[Place]()
    barred, open_kinds = tuple(map(str, left_out)), set(kinds)
    while pending:
        place = pending.pop()
        if place in found or str(place.file).startswith(barred):
            continue
        found.add(place)
        for each in _next_to(place):
            if isinstance(each, Place):
                pending.append(each)
            elif each.kind in open_kinds:
                pending += [Place(m.file, m.definition.name) for m in built_in(each.kind).values()]
    return found


def everything_in(file: Path) -> list[Place]:
    """But for its methods, which are reached by their names or through their registry."""
    module = module_at(file)
    return [Place(file, name) for name in module.names if name not in module.method_kinds]


def _anything_of(file: Path) -> Iterator[Place | EveryMethod]:
    yield from everything_in(file)
    for name, kind in module_at(file).method_kinds.items():
        yield EveryMethod(kind) if module_at(file).is_built_in else Place(file, name)


@cache
def _next_to(place: Place) -> list[Place | EveryMethod]:
    file = module_at(place.file).file  # one object for each path, which is quick to compare
    part = module_at(file).part(place.name, place.as_message)
    found: list[Place | EveryMethod] = [Place(file, ON_IMPORT)]
    for name in part.names:
        found += _look_up(file, name, False)
    for name in part.message_names:
        found += _look_up(file, name, True)
    for target in part.imports:
        found += [Place(each, ON_IMPORT) for each in _files_along(file, target)[0]]
    for target in part.whole_modules:
        found += _follow(file, target, False)
    return list(dict.fromkeys(found))


def _look_up(file: Path, name: str, as_message: bool) -> Iterator[Place | EveryMethod]:
    """What a dotted name means in a file."""
    module = module_at(file)
    root, _, rest = name.partition(".")
    if root == QUOTED:
        yield from _methods_named(rest)
    if root == WHOLE_MODULE:
        yield from _anything_of(file)
    if root in module.names:
        yield Place(file, root, as_message)
        if kind := module.part(root).registry:
            yield from _methods(kind, rest.partition(".")[0])
    for target in module.imported.get(root, []):
        yield from _follow(file, f"{target}.{rest}" if rest else target, as_message)
    for target in module.imported.get("*", []) if root.isidentifier() else []:
        yield from _follow(file, target.replace("*", name), as_message)


def _follow(file: Path, target: str, as_message: bool) -> Iterator[Place | EveryMethod]:
    """What a name that `file` imports means in the module that it comes from."""
    files, rest = _files_along(file, target)
    if not files:
        return
    origin = files[-1]
    if not rest:  # a module that is passed around may be asked for anything
        yield from _anything_of(origin)
    elif str(origin) == _TOP and rest.partition(".")[0] not in module_at(origin).names:
        yield from _public(rest.partition(".")[0])
    elif origin is not file:
        yield from _look_up(origin, rest, as_message)


def _methods(kind: str, member: str) -> Iterator[Place | EveryMethod]:
    if method := built_in(kind).get(member):
        yield Place(method.file, method.definition.name)
    elif member != "add":
        yield EveryMethod(kind)


@cache
def _methods_named(name: str) -> list[Place]:
    methods = (built_in(kind).get(name) for kind in BUILT_IN)
    return [Place(each.file, each.definition.name) for each in methods if each]


@cache
def _public(name: str) -> list[Place]:
    """The package exports its names lazily, so they are found by their definitions."""
    definition = re.compile(rf"^(def|class) {re.escape(name)}\b".encode(), re.MULTILINE)
    return [Place(f, name) for f in PACKAGE.rglob("*.py") if definition.search(f.read_bytes())]


def _files_along(file: Path, target: str) -> tuple[list[Path], str]:
    """The packages and the module that an import passes through, and the name inside the last."""
    name = target.lstrip(".")
    if level := len(target) - len(name):
        folder = file.absolute().parents[level - 1]
        files, rest = _descend(folder, name)
        return [*_package_file(folder), *files], rest
    if name.partition(".")[0] == PACKAGE.name:
        return _descend(_IMPORT_ROOT, name)
    # A user's file may import its neighbours.
    return ([], "") if module_at(file).is_built_in else _descend(file.absolute().parent, name)


@cache
def _descend(folder: Path, name: str) -> tuple[list[Path], str]:
    step, _, rest = name.partition(".")
    if f"{step}.py" in _listing(folder):
        return [module_at(folder / f"{step}.py").file], rest
    if step not in _listing(folder):
        return [], name
    files, rest = _descend(folder / step, rest)
    return [*_package_file(folder / step), *files], rest


@cache
def _package_file(folder: Path) -> list[Path]:
    return [module_at(folder / name).file for name in _listing(folder) & {"__init__.py"}]


@cache
def _listing(folder: Path) -> set[str]:
    # By listing, so that a class `Logits` is not taken for logits.py where case is ignored.
    return {entry.name for entry in folder.iterdir()} if folder.is_dir() else set()
