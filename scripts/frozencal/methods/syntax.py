"""Python files read as syntax, so that planning need not import torch or a user's code."""

import ast
from functools import cache
from pathlib import Path

from frozencal.errors import InputError

PACKAGE = Path(__file__).resolve().parents[1]


@cache
def syntax_tree(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes())
    except SyntaxError as error:
        raise InputError(f"{file}, line {error.lineno}: {error.msg}. Mend the Python.") from error
