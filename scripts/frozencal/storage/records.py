"""Frozen records to plain JSON values, and back."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from frozencal.errors import DamagedFileError
from frozencal.storage.files import PathLike

T = TypeVar("T")

_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def to_plain(record: object) -> Any:
    return _adapter(type(record)).dump_python(record, mode="json")


def from_plain(kind: type[T], plain: object, path: PathLike) -> T:
    """Rebuild a record that was read from the file `path`."""
    try:
        record: T = _adapter(kind).validate_python(plain)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise DamagedFileError(path, f"{place}: {first['msg']}") from error
    return record
