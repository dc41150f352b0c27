"""The packaged configs, and how one config is laid over another."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import yaml

from frozencal.config.locations import CONFIGS
from frozencal.config.sections.datasets import SOURCE_KINDS
from frozencal.storage.files import Record

# An entry with one of these keys defines a thing anew, where others adjust a built-in one.
_DEFINING_KEYS = {*SOURCE_KINDS, "library"}
# Keys for which null is a value, where elsewhere it keeps the default.
_NULLABLE_KEYS = {"assurance", "set_coverage", "unfamiliar_rate"}


@cache
def preset(name: str) -> Record:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    content: Record = yaml.load((CONFIGS / f"{name}.yaml").read_bytes(), loader)
    return content


def defaults() -> Record:
    return overlay({"datasets": preset("datasets")}, preset("defaults"))


def overlay(base: Mapping[str, Any], given: Mapping[str, Any]) -> Record:
    """Merge mappings and replace all else. A key left empty keeps its default."""
    merged = dict(base)
    for key, value in given.items():
        below = base.get(key)
        if isinstance(below, dict) and isinstance(value, dict) and not _DEFINING_KEYS & set(value):
            merged[key] = overlay(below, value)
        elif value is not None or key not in base or key in _NULLABLE_KEYS:
            merged[key] = value
    return merged
