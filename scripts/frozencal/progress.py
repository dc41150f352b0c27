"""Progress of long work: a bar on a terminal, and a line now and then in a log."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic
from typing import Self, TextIO

SECONDS_BETWEEN_LINES = 30
_SECONDS_BEFORE_BAR = 2
_LOG: ContextVar[TextIO | None] = ContextVar("log", default=None)


@contextmanager
def logged_to(log: TextIO) -> Iterator[None]:
    """Write the lines to `log`. Without one they go to stderr, unless that shows the bar."""
    token = _LOG.set(log)
    try:
        yield
    finally:
        _LOG.reset(token)


class Progress:
    """Enter it, and call `update` as the work gets done. Short work shows nothing."""

    def __init__(self, total: int, doing: str, unit: str = "images") -> None:
        from tqdm import tqdm  # every job imports this file, and not every env has tqdm

        self._total, self._doing, self._unit = total, doing, unit
        self._done = 0
        self._started = self._last_line = monotonic()
        self._bar = tqdm(
            desc=doing,
            total=total,
            unit=f" {unit}",
            leave=False,
            delay=_SECONDS_BEFORE_BAR,
            disable=None,  # unless stderr is a terminal
        )
        self._log = _LOG.get() or (sys.stderr if self._bar.disable else None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def update(self, count: int = 1) -> None:
        self._done += count
        self._bar.update(count)
        now = monotonic()
        if self._done and self._log and now - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = now
            print(self._line(self._done / (now - self._started)), file=self._log, flush=True)

    def _line(self, rate: float) -> str:
        left = self._bar.format_interval((self._total - self._done) / rate)
        return (
            f"{self._doing}: {self._done:,} of {self._total:,} {self._unit}, "
            f"{rate:,.2f} a second, {left} left"
        )
