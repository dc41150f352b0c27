"""A syntax tree as plain values, without layout, comments, docstrings or errors' words."""

import ast
from typing import Any

from frozencal.methods.declarations import BUILT_IN

_ERRORS = ("Error", "Exception", "Warning")
_WORDS_OF_A_METHOD = {"title", "caveat"}
_ANY_NAME = {"globals", "eval", "exec"}

WHOLE_MODULE = "*"
QUOTED = "'"  # stands before a call's first argument, which may be the name of a method


class Outline(ast.NodeVisitor):
    """`visit` returns the values. On the way it notes what the code refers to."""

    def __init__(self) -> None:
        self.names: set[str] = set()  # dotted, such as `np.sum`, or `METRICS.ece` for a subscript
        self.modules: set[str] = set()  # imported by a name in quotes

    def plain(self, value: Any) -> Any:
        if isinstance(value, list):
            return [found for item in value if (found := self.plain(item)) is not None]
        return self.visit(value) if isinstance(value, ast.AST) else repr(value)

    def generic_visit(self, node: ast.AST) -> Any:
        # Empty fields are left out, so that a later Python's new ones change no key.
        fields = ((name, getattr(node, name, None)) for name in node._fields if name != "ctx")
        return [type(node).__name__, *([name, self.plain(v)] for name, v in fields if v)]

    def visit_Constant(self, node: ast.Constant) -> Any:
        return repr(node.value)

    def visit_Name(self, node: ast.expr) -> Any:
        name = dotted(node)
        if not name:
            return self.generic_visit(node)
        self.names.add(WHOLE_MODULE if name in _ANY_NAME else name)
        return name

    visit_Attribute = visit_Name

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        owner, item = dotted(node.value), text_of(node.slice)
        if not (owner and item):
            return self.generic_visit(node)
        self.names.add(f"{owner}.{item}")
        return ["item", owner, item]

    def visit_Expr(self, node: ast.Expr) -> Any:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> Any:
        if called(node) in BUILT_IN:
            kept = [each for each in node.keywords if each.arg not in _WORDS_OF_A_METHOD]
            node = ast.Call(node.func, node.args, kept)
        elif called(node) == "import_module" and node.args:
            self.modules.add(text_of(node.args[0]))
        return self.generic_visit(node)

    def visit_Raise(self, node: ast.Raise) -> Any:
        """Keep which error is raised. Other exceptions may carry a result, so they stay whole."""
        if not isinstance(node.exc, ast.Call):
            return self.generic_visit(node)
        name = called(node.exc)
        if name.endswith(_ERRORS):
            return ["raise", self.visit(node.exc.func)]
        return self.generic_visit(node) if name.lstrip("_")[:1].isupper() else ["raise", name]

    def visit_Assert(self, node: ast.Assert) -> Any:
        return ["assert", self.visit(node.test)]

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        if node.name.endswith(_ERRORS):
            return [node.name, self.plain(node.bases)]
        return self.generic_visit(node)


def dotted(node: ast.AST) -> str:
    """`a.b.c` as text, and "" for any other expression."""
    if isinstance(node, ast.Attribute):
        owner = dotted(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def called(call: ast.Call) -> str:
    """The last name before the brackets."""
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def text_of(node: ast.AST) -> str:
    """The content of a string literal, and "" for any other expression."""
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
