"""Numbers and lists as they stand in a sentence."""

from collections.abc import Iterable

import pandas as pd

from frozencal.records.decisions import Assessment

MOST_NAMES = 3


def share(fraction: float) -> str:
    """Write 0.976 as "97.6%". Only all is 100%, and only none is 0%."""
    if fraction in (0, 1):
        return f"{fraction:.0%}"
    return f"{min(max(fraction, 0.001), 0.999):.1%}"


def target(fraction: float) -> str:
    """A share that the user chose, with no added digits."""
    return f"{100 * fraction:.4g}%"


def out_of(count: float, total: float) -> str:
    return f"{count:,.0f} of {total:,.0f}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def number(value: float | None, form: str = ".3f") -> str:
    return "" if value is None or pd.isna(value) else format(value, form)


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def listed(names: Iterable[str]) -> str:
    """Such as "a, b, c and 4 more"."""
    names = list(names)
    if len(names) > MOST_NAMES + 1:
        names[MOST_NAMES:] = [f"{len(names) - MOST_NAMES} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def listed_are(names: Iterable[str]) -> str:
    """Such as "a is", or "a and b are"."""
    names = list(names)
    return f"{listed(names)} {'is' if len(names) == 1 else 'are'}"


def wrong_share(assessment: Assessment) -> str:
    """The error among the answered images with its interval, or "" if none was answered."""
    error, low, high = assessment.error, assessment.error_low, assessment.error_high
    if error is None or low is None or high is None:
        return ""
    return f"{share(error)}, 95% interval {share(low)} to {share(high)}"
