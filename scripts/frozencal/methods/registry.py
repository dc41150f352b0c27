"""The methods of one kind, by name, as their decorators register them."""

import runpy
import traceback
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from frozencal.errors import InputError, did_you_mean
from frozencal.methods.declarations import built_in
from frozencal.methods.syntax import PACKAGE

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
