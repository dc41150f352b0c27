"""How a promise turned out, in plain words."""

from typing import Literal

from frozencal.records.decisions import Assessment
from frozencal.records.promises import in_percent

Verdict = Literal["met", "probably_met", "probably_missed", "missed", "no_answers"]

_VERDICTS: dict[Verdict, str] = {
    "met": "That meets the target of {target}.",
    "probably_met": "That is within the target of {target}, though too few answers to be sure.",
    "probably_missed": "That is over the target of {target}, though chance could explain it.",
    "missed": "That misses the target of {target}.",
}


def verdict(assessment: Assessment, target_error: float) -> Verdict:
    """It is "probably" where the error's interval holds the target."""
    if assessment.error is None or assessment.error_low is None or assessment.error_high is None:
        return "no_answers"
    if assessment.error <= target_error:
        return "met" if assessment.error_high <= target_error else "probably_met"
    return "missed" if assessment.error_low > target_error else "probably_missed"


def describe_assessment(assessment: Assessment, target_error: float) -> str:
    words = f"The top class is right for {assessment.accuracy:.1%} of {assessment.images:,} images."
    outcome = verdict(assessment, target_error)
    if outcome == "no_answers":
        words += " The model answered none of them."
    else:
        words += (
            f" The model answered {assessment.answered:,} ({assessment.share_answered:.1%}) and "
            f"got {assessment.wrong:,} of those wrong ({assessment.error:.1%}; 95% interval "
            f"{assessment.error_low:.1%} to {assessment.error_high:.1%}). "
        ) + _VERDICTS[outcome].format(target=in_percent(target_error))
    if assessment.share_flagged is not None:
        words += f" It flagged {assessment.share_flagged:.1%} as unfamiliar."
    if assessment.set_coverage is not None:
        words += (
            f" Its label sets held the true class for {assessment.set_coverage:.1%}, with "
            f"{assessment.set_size:.2f} classes on average."
        )
    return words
