"""Tables as people read them, and the way scores are written in them."""

from dataclasses import dataclass

import pandas as pd

NOT_RUN = "not run"


@dataclass(frozen=True)
class ShownTable:
    """A table ready for display. Its entries are plain text, which each format escapes."""

    name: str
    title: str
    caption: str
    frame: pd.DataFrame


def percent(score: float, spread: float | None = None, *, digits: int = 2) -> str:
    """Write a fraction as "12.34", or as "12.34 ± 0.56" where its spread is known."""
    if pd.isna(score):
        return ""
    text = f"{100 * score:.{digits}f}"
    return text if spread is None or pd.isna(spread) else f"{text} ± {100 * spread:.{digits}f}"


def signed(difference: float, *, digits: int = 2) -> str:
    """Write a difference of fractions as "+1.23"."""
    return "" if pd.isna(difference) else f"{100 * difference:+z.{digits}f}"
