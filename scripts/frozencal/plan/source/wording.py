"""An outline that also leaves out the wording of warnings and log lines.

Text is judged by where it goes, never by how it reads, since a prompt is a sentence too. It is a
message if it only reaches `print`, a logger, a progress bar or something named `warnings`, be it
through a local variable or a helper's result. Calls inside a message stay in the outline.
"""

import ast
import builtins
from collections.abc import Iterable, Iterator
from typing import Any

from frozencal.plan.source.outline import QUOTED, Outline, called, dotted, text_of

_TELLING = {"print", "warn", "warning", "error", "info", "debug", "set_description"}
_HOLDING = {"warning", "warnings"}
_FORMATTING = {"join", "format", *dir(builtins)} - {"next", "map", "eval", "exec", "setattr"}
_NO_HELPERS = {"", "tqdm", "import_module", *dir(builtins)}


def without_wording(statement: ast.stmt, returns_message: bool) -> tuple[Any, "Wordless"]:
    """Take every local variable for a message at first, and again without those that are not."""
    values: set[str] = set()
    while True:
        outline = Wordless(values, returns_message)
        found = outline.visit(statement)
        values = values | {name.partition(".")[0] for name in outline.names}
        if not outline.taken_for_messages & values:
            return found, outline


class Wordless(Outline):
    def __init__(self, values: set[str], returns_message: bool) -> None:
        super().__init__()
        self.message_names: set[str] = set()  # of which only a message, or its absence, is used
        self.taken_for_messages: set[str] = set()
        self._values = values  # variables that are known to be more than messages
        self._returns_message = [returns_message]  # for the module, then each enclosing function

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        is_outermost = len(self._returns_message) == 1
        asked = is_outermost and self._returns_message[0]
        self._returns_message.append(asked or node.name in _HOLDING)
        found = self.generic_visit(node)
        self._returns_message.pop()
        return found

    def visit_Return(self, node: ast.Return) -> Any:
        if node.value and self._returns_message[-1]:
            return ["return", self._message(node.value)]
        return self.generic_visit(node)

    def visit_Global(self, node: ast.Global) -> Any:
        self.names.update(node.names)
        return self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign | ast.AnnAssign | ast.AugAssign | ast.NamedExpr) -> Any:
        first, *others = node.targets if isinstance(node, ast.Assign) else [node.target]
        if others or not node.value or not self._holds_message(first, node):
            return self.generic_visit(node)
        return [type(node).__name__, dotted(first), self._message(node.value)]

    visit_AnnAssign = visit_AugAssign = visit_NamedExpr = visit_Assign

    def visit_If(self, node: ast.If | ast.IfExp) -> Any:
        return ["if", self._test(node.test), self.plain(node.body), self.plain(node.orelse)]

    visit_IfExp = visit_If

    def visit_keyword(self, node: ast.keyword) -> Any:
        if node.arg in _HOLDING:
            return [node.arg, self._message(node.value)]
        return self.generic_visit(node)

    def visit_Expr(self, node: ast.Expr) -> Any:
        call = node.value
        if not isinstance(call, ast.Call):
            return super().visit_Expr(node)
        name, owner = called(call), getattr(call.func, "value", call)
        if name in _TELLING and not _writes_a_file(call):
            work = self._work_in([*call.args, *call.keywords])
            return (work or None) if name == "print" else [self.visit(call.func), work]
        if name in {"append", "extend"} and self._holds_message(owner, call):
            return [name, dotted(owner), [self._message(each) for each in call.args]]
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> Any:
        if called(node) == "tqdm":
            items = [*node.args[:1], *(k.value for k in node.keywords if k.arg == "iterable")]
            return ["tqdm", self.plain(items)]
        if node.args and text_of(node.args[0]).isidentifier():
            self.names.add(f"{QUOTED}.{text_of(node.args[0])}")
        return super().visit_Call(node)

    def _holds_message(self, target: ast.AST, change: ast.AST) -> bool:
        if dotted(target).rpartition(".")[2] in _HOLDING:
            return True
        is_local = isinstance(target, ast.Name) and len(self._returns_message) > 1
        if not is_local or (name := dotted(target)) in self._values:
            return False
        if isinstance(change, ast.Call | ast.AugAssign):
            return name in self.taken_for_messages  # else it may be the caller's list
        value = getattr(change, "value", change)
        if not (_is_text(value) or isinstance(value, ast.Call | ast.List)):
            return False
        self.taken_for_messages.add(name)
        return True

    def _test(self, node: ast.expr) -> Any:
        """Whether there is a message does not depend on its words."""
        if isinstance(node, ast.BoolOp):
            return [type(node.op).__name__, *map(self._test, node.values)]
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return ["not", self._test(node.operand)]
        return self._message(node) if isinstance(node, ast.Name | ast.Call) else self.visit(node)

    def _message(self, node: ast.expr) -> Any:
        if isinstance(node, ast.IfExp):
            return [self._test(node.test), self._message(node.body), self._message(node.orelse)]
        if _is_text(node):
            return ["text", getattr(node, "value", True) != "", self._work_in([node])]
        if isinstance(node, ast.Name):
            self.message_names.add(node.id)
            return node.id
        if isinstance(node, ast.Call) and (name := getattr(node.func, "id", "")) not in _NO_HELPERS:
            self.message_names.add(name)
            return [name, self.plain([*node.args, *node.keywords])]
        return self.visit(node)

    def _work_in(self, nodes: Iterable[ast.AST]) -> list[Any]:
        found = []
        for node in _work(nodes):
            if isinstance(node, ast.Call):  # a sentence among its arguments is part of the message
                arguments = [each for each in node.args if not _is_sentence(each)]
                node = ast.Call(node.func, arguments, node.keywords)
            found.append(self._message(node))
        return sorted(found, key=repr)


def _work(nodes: Iterable[ast.AST]) -> Iterator[ast.expr]:
    """The parts of a message that may do more than make text."""
    for node in nodes:
        is_work = isinstance(node, ast.Call) and called(node) not in _FORMATTING
        if isinstance(node, ast.expr) and (is_work or isinstance(node, ast.NamedExpr | ast.Yield)):
            yield node
        elif isinstance(node, ast.comprehension):  # they decide whether a list of texts is empty
            yield from [node.iter, *node.ifs]
        elif isinstance(node, ast.IfExp):
            yield from [node.test, *_work([node.body, node.orelse])]
        else:
            yield from _work(ast.iter_child_nodes(node))


def _is_text(node: ast.AST) -> bool:
    """Whether an expression makes a string, or a list of them, from literals."""
    match node:
        case ast.JoinedStr() | ast.Constant(value=str()):
            return True
        case ast.BinOp(left=first, right=second) | ast.IfExp(body=first, orelse=second):
            return _is_text(first) or _is_text(second)
        case ast.Call(func=ast.Attribute(inner, "join" | "format")) | ast.ListComp(elt=inner):
            return _is_text(inner)
        case ast.List(elts=items):
            return any(map(_is_text, items))
    return False


def _is_sentence(node: ast.AST) -> bool:
    literals = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
    return _is_text(node) and any(" " in str(each) for each in literals) and not any(_work([node]))


def _writes_a_file(call: ast.Call) -> bool:
    return any(k.arg == "file" and not dotted(k.value).startswith("sys.") for k in call.keywords)
