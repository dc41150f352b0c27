"""What a reader must not miss about a recommended model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from frozencal.decisions.wording import verdict
from frozencal.records.decisions import Assessment
from frozencal.records.recommendations import Recommendation
from frozencal.report.contents import RecommendedModel
from frozencal.report.wording import counted, out_of, share, target

Tone = Literal["good", "unsure", "bad"]

LARGE_GAP = 0.05  # in accuracy
FEW_ANSWERS = 0.5  # as a share of the test images
MANY_COPIES = 0.05  # likewise
FLATTERING_COPIES = 0.01  # the accuracy that they add


@dataclass(frozen=True)
class Caution:
    tone: Tone
    lead: str
    detail: str


def cautions(model: RecommendedModel) -> list[Caution]:
    """The gravest first."""
    checks = (_target, _abstention, _shift, _calibration, _near_copies, _rare_classes)
    found = [caution for check in checks for caution in check(model)]
    return sorted(found, key=lambda caution: caution.tone != "bad")


def is_missed(assessment: Assessment, target_error: float) -> bool:
    return verdict(assessment, target_error) in ("missed", "probably_missed")


def missed_sets(choice: Recommendation) -> list[str]:
    """The shifted sets whose answers are wrong more often than the target allows."""
    return [
        name
        for name, assessment in choice.assessments.items()
        if name != "test" and is_missed(assessment, choice.target_error)
    ]


def without_copies(model: RecommendedModel) -> Caution | None:
    """The test scores without the images that may be near copies, if there are any."""
    if not (audit := model.audit):
        return None
    if not (clean := audit.test_without_copies):
        if any(each.split == "test" for each in audit.of_kind("near_copy")):
            lead = "Every test image may have a near copy in another split."
            return Caution("bad", lead, "If so, the test scores say nothing about new images.")
        return None
    copies = counted(audit.test.images - clean.images, "test image")
    is_over = clean.wrong_answers > model.choice.target_error * clean.answered
    scores = f"Without them, accuracy is {share(clean.accuracy)}"
    if clean.answered:
        scores += f", and {out_of(clean.wrong_answers, clean.answered)} answers are wrong"
    return Caution(
        "bad" if is_over else "unsure",
        f"{copies} may have a near copy in another split.",
        f"{scores}, which is over the target." if is_over else f"{scores}.",
    )


def _target(model: RecommendedModel) -> Iterator[Caution]:
    choice, test = model.choice, model.choice.assessments["test"]
    how = ", with frozencal evaluate," if model.predict_command else ""
    advice = f"Check the model on more labelled images{how} before you rely on it."
    if is_missed(test, choice.target_error):
        yield Caution(
            "bad",
            f"{out_of(test.wrong, test.answered)} answers are wrong ({share(test.error or 0)}), "
            f"which is over the target of {target(choice.target_error)}.",
            advice,
        )
    elif verdict(test, choice.target_error) == "probably_met":
        yield Caution(
            "unsure",
            "The test set is too small to confirm the target.",
            f"It cannot rule out an error of {share(test.error_high or 0)}. {advice}",
        )


def _abstention(model: RecommendedModel) -> Iterator[Caution]:
    choice, test = model.choice, model.choice.assessments["test"]
    if choice.threshold is None:
        lead, _, detail = str(choice.promise).partition(": ")
        yield Caution("bad", f"{lead}:", detail)
    elif test.share_answered < FEW_ANSWERS:
        yield Caution(
            "unsure",
            f"It answers only {out_of(test.answered, test.images)} test images.",
            "A higher analysis.target_error, or more labelled images, would let it answer more.",
        )


def _shift(model: RecommendedModel) -> Iterator[Caution]:
    choice, missed = model.choice, missed_sets(model.choice)
    sets, test = choice.assessments, choice.assessments["test"]
    fallen = [name for name in sets if test.accuracy - sets[name].accuracy >= LARGE_GAP]
    if fallen:
        name = min(fallen, key=lambda name: sets[name].accuracy)
        others = f" It also falls on {counted(len(fallen) - 1, 'other set')}." if fallen[1:] else ""
        fall = f"from {share(test.accuracy)} to {share(sets[name].accuracy)}"
        yield Caution(
            "unsure",
            f"Accuracy falls {fall} on the shifted set {name}.",
            f"There it answers {out_of(sets[name].answered, sets[name].images)} images.{others}",
        )
    if missed:
        name = max(missed, key=lambda name: sets[name].error or 0)
        worst = sets[name]
        yield Caution(
            "bad",
            f"The {target(choice.target_error)} target is missed on {len(missed)} of "
            f"{counted(len(sets) - 1, 'shifted set')}.",
            f"On {name}, {out_of(worst.wrong, worst.answered)} answers are wrong "
            f"({share(worst.error or 0)}). Recalibrate on such images before you serve them.",
        )


def _calibration(model: RecommendedModel) -> Iterator[Caution]:
    choice, baseline = model.choice, model.choice.baseline
    if not baseline or baseline.candidate == choice.candidate:
        return
    ours, theirs = choice.test["ece"] or 0, baseline.test["ece"] or 0
    if ours > max(theirs, choice.test["ece_floor_high"] or 0):
        yield Caution(
            "unsure",
            "It is worse calibrated than the baseline on the test set.",
            f"Its confidence is off by {100 * ours:.2f} points on average, against "
            f"{100 * theirs:.2f} for {model.study.title(baseline.candidate)}.",
        )


def _near_copies(model: RecommendedModel) -> Iterator[Caution]:
    """A few that change nothing are left to the audit's section: most datasets have some."""
    if not (model.audit and (caution := without_copies(model))):
        return
    test, clean = model.audit.test, model.audit.test_without_copies
    if (
        not clean
        or caution.tone == "bad"
        or test.images - clean.images >= MANY_COPIES * test.images
        or test.accuracy - clean.accuracy >= FLATTERING_COPIES
    ):
        yield caution


def _rare_classes(model: RecommendedModel) -> Iterator[Caution]:
    scores = model.choice.test
    balanced = scores["balanced_accuracy"] or 0
    if (scores["accuracy"] or 0) - balanced >= LARGE_GAP:
        yield Caution(
            "unsure",
            "Rare classes fare worse.",
            f"With every class counted equally, accuracy is {share(balanced)}.",
        )
