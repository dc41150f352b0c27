"""A source file as its parts: each top-level name, and what runs when the file is imported."""

import ast
import hashlib
import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from frozencal.methods.declarations import BUILT_IN, declared_in
from frozencal.methods.syntax import PACKAGE, syntax_tree
from frozencal.plan.source.outline import Outline, called, dotted, text_of
from frozencal.plan.source.wording import without_wording
from frozencal.storage.files import write_text

ON_IMPORT = ""  # the name of the part that runs whenever its file is imported

# Here words are the product, and redoing it trains nothing.
_WORDY_ROOMS = {"analysis", "papers", "report", "serving"}

_remembered: dict[str, dict[str, Any]] = {}  # what parsing found, by the content of each file
_in_use: dict[str, dict[str, Any]] = {}


class Part(NamedTuple):
    code: str  # a hash
    names: list[str]  # that it refers to
    message_names: list[str]  # whose result it uses only as a message
    imports: list[str]  # that it executes
    whole_modules: list[str]  # imported by a name in quotes
    registry: str  # the kind of method, if it is a registry


class Module:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.is_built_in = file.is_relative_to(PACKAGE)
        self._is_wordy = self.is_built_in and file.parts[len(PACKAGE.parts)] in _WORDY_ROOMS
        content = hashlib.sha256(_parser() + bytes([self._is_wordy]) + file.read_bytes())
        self._found = _in_use.setdefault(content.hexdigest(), {})
        self._found.update(_remembered.get(content.hexdigest(), {}))
        if not self._found:
            methods = {each.definition.name: each.kind for each in declared_in(file)}
            self._found.update(
                {":names": list(self._statements), ":methods": methods, ":imported": self._imported}
            )
        self.names: list[str] = self._found[":names"]
        self.method_kinds: dict[str, str] = self._found[":methods"]
        # What each imported name stands for. Relative imports keep their leading dots.
        self.imported: dict[str, list[str]] = self._found[":imported"]

    def part(self, name: str, as_message: bool = False) -> Part:
        entry = f"{name}:message" if as_message else name
        if entry not in self._found:
            self._found[entry] = list(self._read(name, as_message))
        return Part(*self._found[entry])

    def _read(self, name: str, as_message: bool) -> Part:
        outlines, registry = [], ""
        names, message_names, imports, modules = (set[str]() for _ in range(4))
        for statement in self._statements[name]:
            if not isinstance(statement, ast.Import | ast.ImportFrom):
                if self._is_wordy:
                    outline = Outline()
                    outlines.append(outline.visit(statement))
                else:
                    found, outline = without_wording(statement, as_message)
                    outlines.append(found)
                    message_names |= outline.message_names
                names |= outline.names
                modules |= outline.modules
            imports |= {target for _, target in _imports(statement)}
            value = getattr(statement, "value", None)
            if isinstance(value, ast.Call) and called(value) == "Registry":
                registry = text_of(value.args[0])
                names.discard(name)  # making it does not read it
        roots = sorted({each.partition(".")[0] for each in names | message_names})
        meanings = [[root, self.imported[root]] for root in roots if root in self.imported]
        outlines = [each for each in outlines if each]
        code = hashlib.sha256(repr([outlines, meanings]).encode()).hexdigest() if outlines else ""
        references = [sorted(each) for each in (names, message_names, imports, modules - {""})]
        return Part(code, references[0], references[1], references[2], references[3], registry)

    @cached_property
    def _imported(self) -> dict[str, list[str]]:
        found = defaultdict(set)
        for name, target in _imports(syntax_tree(self.file)):
            # `import a.b` binds a, and `import a.b as c` binds a.b.
            found[name.partition(".")[0]].add(name.partition(".")[0] if name == target else target)
        return {name: sorted(targets) for name, targets in found.items()}

    @cached_property
    def _statements(self) -> dict[str, list[ast.stmt]]:
        found: dict[str, list[ast.stmt]] = {ON_IMPORT: []}
        for statement in syntax_tree(self.file).body:
            if dotted(getattr(statement, "test", statement)).endswith("TYPE_CHECKING"):
                continue
            names = _defined_by(statement)
            if not names or self._may_register(statement, found):
                names.append(ON_IMPORT)
            for name in names:
                found.setdefault(name, []).append(statement)
        return found

    def _may_register(self, statement: ast.stmt, defined: dict[str, Any]) -> bool:
        """A decorator of our own may store its function, which then runs without being named."""
        for decorator in getattr(statement, "decorator_list", []):
            name = dotted(getattr(decorator, "func", decorator))
            root = name.partition(".")[0]
            origins = self._imported.get(root, [])
            is_ours = root in defined or any(o.startswith((".", PACKAGE.name)) for o in origins)
            if is_ours and name.rpartition(".")[2] not in BUILT_IN:
                return True
        return False


module_at = cache(Module)


@contextmanager
def remembering_code(memory: Path) -> Iterator[None]:
    """Keep what parsing found between runs, since it is most of the time that planning takes."""
    with suppress(OSError, ValueError):  # only a shortcut, so it may be missing or damaged
        _remembered.update(json.loads(memory.read_bytes()))
    yield
    if any(found != _remembered.get(content) for content, found in _in_use.items()):
        write_text(memory, json.dumps(_in_use))


@cache
def _parser() -> bytes:
    files = sorted(Path(__file__).parent.glob("*.py"))
    source = b"".join(file.read_bytes() for file in files)
    return hashlib.sha256(f"{sys.version}{list(BUILT_IN)}".encode() + source).digest()


def _defined_by(statement: ast.stmt) -> list[str]:
    """The names that a statement defines, if that is all it does."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        names = [dotted(each) for target in targets for each in getattr(target, "elts", [target])]
        if all(name.isidentifier() and name != "_" for name in names):
            return names
    return []


def _imports(node: ast.AST) -> Iterator[tuple[str, str]]:
    """The name and target of each import, also of those inside functions."""
    if isinstance(node, ast.Import):
        yield from ((alias.asname or alias.name, alias.name) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        origin = "." * node.level + (f"{node.module}." if node.module else "")
        yield from ((alias.asname or alias.name, origin + alias.name) for alias in node.names)
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from _imports(child)
