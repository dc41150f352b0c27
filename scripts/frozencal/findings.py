"""Warnings and cautions as data: a code and its fields. `sentences.py` has the words."""

import importlib
import json
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from frozencal.errors import printable

# Code keys do not follow an import by variable, so a job that only prints a finding is not rerun
# when a sentence is reworded.
_SENTENCES = "frozencal.sentences"


@dataclass(frozen=True, init=False)
class Finding:
    """Such as `Finding("temperature_at_upper_bound", bound=100)`.

    The fields are kept as JSON would give them back, so a stored finding equals the original.
    """

    code: str
    fields: Mapping[str, Any]

    def __init__(self, code: str, /, **fields: Any) -> None:
        plain = json.dumps(fields, default=lambda array_or_scalar: array_or_scalar.tolist())
        object.__setattr__(self, "code", code)
        object.__setattr__(self, "fields", json.loads(plain))

    def with_fields(self, **fields: Any) -> "Finding":
        return Finding(self.code, **{**self.fields, **fields})

    def __hash__(self) -> int:
        scalars = (item for item in self.fields.items() if not isinstance(item[1], list | dict))
        return hash((self.code, frozenset(scalars)))

    def __str__(self) -> str:
        """For a terminal. Code that stores the words calls `sentences.sentence` instead."""
        return printable(importlib.import_module(_SENTENCES).sentence(self))


class FindingWarning(UserWarning):
    """A finding as a Python warning. Its text is the finding's sentence."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding


def warn(finding: Finding, stacklevel: int = 1) -> None:
    warnings.warn(FindingWarning(finding), stacklevel=stacklevel + 1)


def as_finding(warning: Finding | str) -> Finding:
    """A plugin words its own warnings."""
    return warning if isinstance(warning, Finding) else Finding("text", text=warning)


def pack_findings(findings: Iterable[Finding]) -> list[dict[str, Any]]:
    return [{"code": each.code, "fields": each.fields} for each in findings]


def unpack_findings(packed: Iterable[Mapping[str, Any]]) -> list[Finding]:
    return [Finding(each["code"], **each["fields"]) for each in packed]
