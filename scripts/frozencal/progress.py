"""Progress of long work: a bar on a terminal, and a line now and then anywhere else."""

import sys
from time import monotonic
from typing import Self

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 30
_SECONDS_BEFORE_BAR = 2


class Progress:
    """Enter it, and call `update` as the work gets done. Short work shows nothing."""

    def __init__(self, total: int, doing: str, unit: str = "images") -> None:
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
        self._has_bar = not self._bar.disable

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def update(self, count: int = 1) -> None:
        self._done += count
        self._bar.update(count)
        now = monotonic()
        if self._done and not self._has_bar and now - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = now
            print(self._line(self._done / (now - self._started)), file=sys.stderr, flush=True)

    def _line(self, rate: float) -> str:
        left = tqdm.format_interval((self._total - self._done) / rate)
        return (
            f"{self._doing}: {self._done:,} of {self._total:,} {self._unit}, "
            f"{rate:,.2f} a second, {left} left"
        )
