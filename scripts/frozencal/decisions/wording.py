"""A promise, and how it turned out, in plain words."""

from typing import Literal

from frozencal.records.decisions import Assessment, Promise, Shortfall

Verdict = Literal["met", "probably_met", "probably_missed", "missed", "no_answers"]

_VERDICTS: dict[Verdict, str] = {
    "met": "That meets the target of {target}.",
    "probably_met": "That is within the target of {target}, though too few answers to be sure.",
    "probably_missed": "That is over the target of {target}, though chance could explain it.",
    "missed": "That misses the target of {target}.",
}


def describe_promise(promise: Promise) -> str:
    """What the model promises, on what grounds, and what it would take if it promises nothing."""
    if promise.threshold is None:
        return _no_promise(promise)
    target, caveats = _percent(promise.target_error), "; ".join(promise.caveats)
    words = f"The model answers from a confidence of {promise.threshold:.3f}. "
    if promise.assurance is None:
        words += f"At most {target} of its answers wrong is an aim, not a promise: {caveats}."
    else:
        grade = "a guarantee" if promise.guaranteed else f"an approximation, because {caveats}"
        words += (
            f"With {_percent(promise.assurance)} assurance, at most {target} of its answers are "
            f"wrong on images like the {_evidence(promise)} that this was tested on. "
            f"That is {grade}."
        )
    if weak := promise.weak_class:
        words += (
            f" The target is for all answers together: of {weak.answered:,} answered images of "
            f'class "{weak.name}", {weak.wrong:,} were wrong.'
        )
    return words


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
        ) + _VERDICTS[outcome].format(target=_percent(target_error))
    if assessment.share_flagged is not None:
        words += f" It flagged {assessment.share_flagged:.1%} as unfamiliar."
    if assessment.set_coverage is not None:
        words += (
            f" Its label sets held the true class for {assessment.set_coverage:.1%}, with "
            f"{assessment.set_size:.2f} classes on average."
        )
    return words


def _no_promise(promise: Promise) -> str:
    target = _percent(promise.target_error)
    if promise.assurance is None or promise.shortfall is None:
        return f"The model abstains on every image: no threshold kept the error within {target}."
    return (
        f"The model abstains on every image: {_evidence(promise)} cannot show with "
        f"{_percent(promise.assurance)} assurance that at most {target} of its answers are wrong. "
        + _way_forward(promise.shortfall, target)
    )


def _way_forward(shortfall: Shortfall, target: str) -> str:
    words = "They support no target under 50%."
    if shortfall.supported_error is not None:
        words = (
            f"They support a target_error of {shortfall.supported_error:g}, at which it would "
            f"answer {shortfall.supported_share:.0%} of images."
        )
    if shortfall.more_images is None:
        return f"{words} For {target}, more images like these are not enough: it errs too often."
    return (
        f"{words} For {target} it would take about {shortfall.more_images:,} more held-out "
        "labelled images, if the model does as well on them."
    )


def _evidence(promise: Promise) -> str:
    groups = f" in {promise.groups:,} groups" if promise.groups < promise.images else ""
    return f"{promise.images:,} labelled images{groups}"


def _percent(share: float) -> str:
    return f"{100 * share:.4g}%"
