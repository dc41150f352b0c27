"""Numbers and lists as they stand in a sentence."""

from collections.abc import Iterable

import pandas as pd

from frozencal.records.decisions import Assessment
from frozencal.sentences import share

MOST_NAMES = 3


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
