"""Collecting what is wrong with a dataset, to tell it all at once and briefly."""

from collections import defaultdict

from frozencal.errors import SHOWN, InputError, some
from frozencal.findings import Finding

_MEND_OR_SKIP = "Mend or remove them, or set `unreadable: skip`."


class Problems:
    """Cases by kind. Errors stop the run; warnings reach the terminal and the report."""

    def __init__(self, subject: str) -> None:
        self.subject = subject
        self.errors: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._warnings: dict[Finding, list[str]] = defaultdict(list)

    def error(self, kind: str, case: str, fix: str) -> None:
        self.errors[kind, fix].append(case)

    def warn(self, finding: Finding, *cases: str) -> None:
        """Equal findings become one, with all their cases. One about the whole dataset has none."""
        self._warnings[finding] += cases

    def unreadable(self, case: str, skip: bool) -> None:
        if skip:
            self.warn(Finding("unreadable_skipped"), case)
        else:
            self.error("Missing or unreadable images", case, _MEND_OR_SKIP)

    def not_finite(self, values: str, case: str, skip: bool) -> None:
        """`values` says what the rows hold, such as features."""
        if skip:
            self.warn(Finding("not_finite_skipped", values=values), case)
        else:
            self.error(f"Rows of {values} that are not finite", case, _MEND_OR_SKIP)

    @property
    def warnings(self) -> list[Finding]:
        return [
            finding.with_fields(count=len(cases), cases=cases[:SHOWN]) if cases else finding
            for finding, cases in self._warnings.items()
        ]

    def stop_if_any(self) -> None:
        lines = [
            f"- {kind} ({len(cases):,}). {fix}\n    " + some(cases, "\n    ")
            for (kind, fix), cases in self.errors.items()
        ]
        if lines:
            raise InputError("\n".join([f"{self.subject} cannot be used as it is:", *lines]))
