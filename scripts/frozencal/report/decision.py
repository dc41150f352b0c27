"""Whether a recommended model is fit to use, in the words that open the page and the terminal."""

from dataclasses import dataclass
from typing import Literal

from frozencal.decisions.wording import Verdict, verdict
from frozencal.findings import Finding
from frozencal.records.decisions import Assessment
from frozencal.report.cautions import cautions, is_grave, missed_sets
from frozencal.report.contents import Contents, RecommendedModel
from frozencal.report.wording import wrong_share
from frozencal.sentences import out_of, share, target

Tone = Literal["good", "unsure", "bad"]

# A verdict's tone, its few words for a table, and its sentence.
VERDICTS: dict[Verdict, tuple[Tone, str, str]] = {
    "met": ("good", "met", "The target of {target} was met on the test set."),
    "probably_met": (
        "unsure",
        "probably met",
        "The target of {target} was met on the test set, but not by a safe margin.",
    ),
    "probably_missed": (
        "bad",
        "probably missed",
        "The target of {target} was missed on the test set, though chance could explain it.",
    ),
    "missed": ("bad", "missed", "The target of {target} was missed on the test set."),
    "no_answers": (
        "bad",
        "no answers",
        "The model answers no test image, so the target of {target} was not met.",
    ),
}


@dataclass(frozen=True)
class Count:
    """Such as "12 of 536", with its share."""

    count: str
    detail: str


@dataclass(frozen=True)
class Decision:
    model: RecommendedModel
    tone: Tone
    outcome: str  # in a few words
    verdict: str
    answered: Count
    # A model that answers nothing has no wrong answers, and its accuracy is of no use to anyone.
    wrong: Count | None
    right: Count | None
    calibration: str
    cautions: list[Finding]


def decide(model: RecommendedModel) -> Decision:
    choice = model.choice
    test, found = choice.assessments["test"], cautions(model)
    tone, outcome, sentence = VERDICTS[verdict(test, choice.target_error)]
    sentence = sentence.format(target=f"at most {target(choice.target_error)} wrong answers")
    if tone != "bad" and missed_sets(choice):
        outcome += "; missed under shift"
        sentence += " It was missed on shifted images."
    if tone == "good" and any(map(is_grave, found)):
        tone = "unsure"
    return Decision(
        model,
        tone,
        outcome,
        sentence,
        Count(out_of(test.answered, test.images), share(test.share_answered)),
        Count(out_of(test.wrong, test.answered), wrong_share(test)) if test.answered else None,
        _right(test) if test.answered else None,
        _calibration(model),
        found,
    )


def without_model(contents: Contents) -> list[str]:
    """Why the run exports no model, for a dataset or at all."""
    reasons = [each.reason for each in contents.recommendations.without_model]
    if not contents.studies:
        return ["Nothing was run, so no model is exported."]
    if not (contents.models or reasons):
        return [
            "No model is exported: each study leaves out classes or a domain, or follows a "
            "protocol other than few_shot."
        ]
    if not contents.experiment.export:
        return [*reasons, "No model is exported, because the config has export: false."]
    return reasons if contents.models else [*reasons, "No model is exported."]


def _right(test: Assessment) -> Count:
    return Count(out_of(test.accuracy * test.images, test.images), share(test.accuracy))


def _calibration(model: RecommendedModel) -> str:
    choice = model.choice
    ece, floor = choice.test["ece"] or 0, choice.test["ece_floor_high"] or 0
    size = "no more" if ece <= floor else "more"
    text = (
        f"Its confidence is off by {100 * ece:.2f} points on average (ECE), {size} than chance "
        "gives on a test set of this size."
    )
    if (baseline := choice.baseline) and baseline.candidate != choice.candidate:
        theirs = baseline.test["ece"] or 0
        title = model.study.title(baseline.candidate)
        text += f" The baseline, {title}, is off by {100 * theirs:.2f} points."
    return text
