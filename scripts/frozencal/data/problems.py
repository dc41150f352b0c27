"""Collecting what is wrong with a dataset, to tell it all at once and briefly."""

from collections import defaultdict
from collections.abc import Sequence

from frozencal.errors import InputError

SHOWN = 4  # cases of each kind
UNREADABLE = "Missing or unreadable images"


def some(items: Sequence[str], separator: str = ", ") -> str:
    """Join the first few items, and count the rest."""
    rest = [f"and {len(items) - SHOWN:,} more"] if len(items) > SHOWN else []
    return separator.join([*items[:SHOWN], *rest])


class Problems:
    """Cases by kind. Errors stop the run; warnings reach the terminal and the report."""

    def __init__(self, subject: str) -> None:
        self.subject = subject
        self.errors: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._warnings: dict[tuple[str, str], list[str]] = defaultdict(list)

    def error(self, kind: str, case: str, fix: str) -> None:
        self.errors[kind, fix].append(case)

    def warn(self, kind: str, case: str, advice: str = "") -> None:
        self._warnings[kind, advice].append(case)

    def note(self, sentences: str) -> None:
        """A warning about the whole dataset, which has no cases to list."""
        self._warnings.setdefault((sentences, ""), [])

    def unreadable(self, case: str, skip: bool, kind: str = UNREADABLE) -> None:
        if skip:
            self.warn(f"{kind}, skipped", case)
        else:
            self.error(kind, case, "Mend or remove them, or set `unreadable: skip`.")

    @property
    def warnings(self) -> list[str]:
        return [
            f"{kind} ({len(cases):,}): {some(cases, '; ')}. {advice}".strip() if cases else kind
            for (kind, advice), cases in self._warnings.items()
        ]

    def stop_if_any(self) -> None:
        lines = [
            f"- {kind} ({len(cases):,}). {fix}\n    " + some(cases, "\n    ")
            for (kind, fix), cases in self.errors.items()
        ]
        if lines:
            raise InputError("\n".join([f"{self.subject} cannot be used as it is:", *lines]))
