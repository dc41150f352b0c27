"""Whether a recommended model is fit to use, and what a reader must not miss about it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from frozencal.findings import Finding
from frozencal.model.audit import Audit
from frozencal.model.recommendation import Recommendation
from frozencal.model.rules import DAMAGED, Assessment, Verdict, describe_catch, is_kept, verdict
from frozencal.report.contents import Contents, RecommendedModel, rival_of
from frozencal.report.wording import listed, wrong_share
from frozencal.sentences import counted, out_of, share, target

# What a reader must not miss about a recommended model. Each caution has a `tone` field.

LARGE_GAP = 0.05  # in accuracy
FEW_ANSWERS = 0.5  # as a share of the test images
MANY_COPIES = 0.05  # likewise
FLATTERING_COPIES = 0.01  # the accuracy that they add
MANY_DOUBTS = 0.4  # labels in doubt, as a share of the model's errors, or of those it is allowed


def cautions(model: RecommendedModel) -> list[Finding]:
    """The gravest first."""
    checks = (_target, _abstention, _domains, _shift, _calibration, _near_copies, _rare_classes)
    found = [caution for check in checks for caution in check(model)]
    return sorted(found, key=lambda caution: not is_grave(caution))


def is_grave(caution: Finding) -> bool:
    return bool(caution.fields["tone"] == "bad")


def is_missed(assessment: Assessment, target_error: float) -> bool:
    return verdict(assessment, target_error) in ("missed", "probably_missed")


def missed_sets(choice: Recommendation) -> list[str]:
    """The shifted sets whose answers are wrong more often than the target allows."""
    return [
        name
        for name, assessment in choice.assessments.items()
        if name != "test" and is_missed(assessment, choice.target_error)
        # The damaged set is small, and the promise is not about it. Only a clear miss counts.
        if name != DAMAGED or verdict(assessment, choice.target_error) == "missed"
    ]


def worst_first(choice: Recommendation) -> dict[str, Assessment]:
    """The test set's domains, by their verdict and then by their error."""
    order = ["missed", "probably_missed", "no_answers", "probably_met", "met"]

    def place(name: str) -> tuple[int, float]:
        own = choice.domains[name]
        return order.index(verdict(own, choice.target_error)), -(own.error or 0)

    return {name: choice.domains[name] for name in sorted(choice.domains, key=place)}


def domains_with(choice: Recommendation, outcome: Verdict) -> list[str]:
    domains = worst_first(choice).items()
    return [name for name, each in domains if verdict(each, choice.target_error) == outcome]


def why_it_holds_back(choice: Recommendation, audit: Audit | None) -> Finding | None:
    """Why it answers few test images or none, if it does."""
    test = choice.assessments["test"]
    if choice.threshold is not None and test.share_answered >= FEW_ANSWERS:
        return None
    tone = "bad" if choice.threshold is None else "unsure"
    counts = {"answered": test.answered, "images": test.images, "noun": choice.noun}
    # Wrong labels count as wrong answers at any threshold, however many images there are.
    doubted = len(audit.of_kind("label_doubt")) / audit.images if audit else 0
    # A weak backbone disagrees with right labels too, but is unsure of most that it gets wrong.
    is_cause = doubted > MANY_DOUBTS * max(choice.target_error, 1 - test.accuracy)
    if is_cause and not choice.promise.all_referred:
        return Finding("labels_in_doubt", tone=tone, doubted=doubted, **counts)
    if choice.threshold is None:
        return choice.promise.as_caution()
    return Finding("few_answers", tone=tone, **counts)


def without_copies(model: RecommendedModel) -> Finding | None:
    """The test scores without the images that may be near copies, if there are any."""
    if not (audit := model.audit):
        return None
    if not (clean := audit.test_without_copies):
        if any(each.split == "test" for each in audit.of_kind("near_copy")):
            return Finding("only_near_copies", tone="bad")
        return None
    answered = clean.answered if model.noun == "image" else 0  # the audit counts no cases
    is_over = bool(answered) and clean.wrong_answers > model.choice.target_error * answered
    return Finding(
        "near_copies",
        tone="bad" if is_over else "unsure",
        copies=audit.test.images - clean.images,
        accuracy=clean.accuracy,
        with_copies=audit.test.accuracy,
        wrong=clean.wrong_answers,
        answered=answered,
        noun=model.noun,
        is_over=is_over,
    )


def _target(model: RecommendedModel) -> Iterator[Finding]:
    choice, test = model.choice, model.choice.assessments["test"]
    has_command = bool(model.predict_command)
    if is_missed(test, choice.target_error):
        yield Finding(
            "target_missed",
            tone="bad",
            wrong=test.wrong,
            answered=test.answered,
            error=test.error or 0,
            target_error=choice.target_error,
            has_command=has_command,
        )
    elif verdict(test, choice.target_error) == "probably_met":
        yield Finding(
            "target_unconfirmed",
            tone="unsure",
            error_high=test.error_high or 0,
            has_command=has_command,
        )


def _abstention(model: RecommendedModel) -> Iterator[Finding]:
    yield from (each.as_caution() for each in model.choice.promise.catches if each.needed)
    if caution := why_it_holds_back(model.choice, model.audit):
        yield caution


def _domains(model: RecommendedModel) -> Iterator[Finding]:
    """Only the worst, and only a clear miss: of many small domains, some are over by chance."""
    for name in domains_with(model.choice, "missed")[:1]:
        own = model.choice.domains[name]
        yield Finding(
            "target_missed_in_domain",
            tone="bad",
            domain=name,
            wrong=own.wrong,
            answered=own.answered,
            error=own.error or 0,
        )


def _shift(model: RecommendedModel) -> Iterator[Finding]:
    choice, missed = model.choice, missed_sets(model.choice)
    sets, test = choice.assessments, choice.assessments["test"]
    # Every model is less accurate on damaged images. What counts is whether it holds back.
    asked = [name for name in sets if name != DAMAGED]
    fallen = [name for name in asked if test.accuracy - sets[name].accuracy >= LARGE_GAP]
    if fallen:
        name = min(fallen, key=lambda name: sets[name].accuracy)
        yield Finding(
            "accuracy_falls_under_shift",
            tone="unsure",
            eval_set=name,
            test_accuracy=test.accuracy,
            accuracy=sets[name].accuracy,
            answered=sets[name].answered,
            images=sets[name].images,
            noun=model.noun,
            other_sets=len(fallen) - 1,
        )
    if missed:
        name = max(missed, key=lambda name: sets[name].error or 0)
        worst = sets[name]
        verdicts = [verdict(sets[each], choice.target_error) for each in sets if each != "test"]
        yield Finding(
            "target_missed_under_shift",
            tone="bad",
            target_error=choice.target_error,
            missed=verdicts.count("missed"),
            probably=verdicts.count("probably_missed"),
            sets=len(verdicts),
            eval_set=name,
            wrong=worst.wrong,
            answered=worst.answered,
            error=worst.error or 0,
        )


def _calibration(model: RecommendedModel) -> Iterator[Finding]:
    if not (rival := rival_of(choice := model.choice)):
        return
    ours, theirs = choice.test["ece"] or 0, rival[1]["ece"] or 0
    if ours > max(theirs, choice.test["ece_floor_high"] or 0):
        yield Finding(
            "worse_calibrated",
            tone="unsure",
            ece=ours,
            baseline_ece=theirs,
            baseline=model.study.title(rival[0]),
        )


def _near_copies(model: RecommendedModel) -> Iterator[Finding]:
    """A few that change nothing are left to the audit's section: most datasets have some."""
    if model.choice.leaked or not (model.audit and (caution := without_copies(model))):
        return
    test, clean = model.audit.test, model.audit.test_without_copies
    if (
        not clean
        or is_grave(caution)
        or test.images - clean.images >= MANY_COPIES * test.images
        or test.accuracy - clean.accuracy >= FLATTERING_COPIES
    ):
        yield caution


def _rare_classes(model: RecommendedModel) -> Iterator[Finding]:
    scores = model.choice.test
    balanced = scores["balanced_accuracy"] or 0
    if (scores["accuracy"] or 0) - balanced >= LARGE_GAP:
        yield Finding("rare_classes", tone="unsure", balanced_accuracy=balanced)


# Whether a recommended model is fit to use, in the words that open the page and the terminal.

Tone = Literal["good", "unsure", "bad"]

# A verdict's tone, its few words for a table, and its sentence.
VERDICTS: dict[Verdict, tuple[Tone, str, str]] = {
    "met": ("good", "met", "The target of {target} was met on the test set."),
    "probably_met": (
        "unsure",
        "probably met",
        "The target of {target} was probably met on the test set.",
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
        "The model answers no test {noun}, so the target of {target} was not met.",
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
    damaged: str  # how it fares on damaged test images, or ""
    scope: str  # how its counts relate to the dataset's, where they differ
    cautions: list[Finding]


def decide(model: RecommendedModel) -> Decision:
    choice = model.choice
    test, found = choice.assessments["test"], cautions(model)
    tone, outcome, sentence = VERDICTS[verdict(test, choice.target_error)]
    aim = f"at most {target(choice.target_error)} wrong answers"
    sentence = sentence.format(target=aim, noun=model.noun)
    sentence += "".join(f" {describe_catch(each)}" for each in test.catches)
    if tone != "bad" and not all(is_kept(each) for each in test.catches if each.asked):
        tone, outcome = "bad", f"{outcome}; catch missed"
    elif tone == "good" and not all(map(is_kept, test.catches)):
        tone = "unsure"
    clearly, probably = domains_with(choice, "missed"), domains_with(choice, "probably_missed")
    if named := clearly or probably:
        how = "missed" if clearly else "probably missed"
        outcome += f"; {how} in {listed(named)}"
        sentence += f" It was {how} in the domain{'s' * (len(named) > 1)} {listed(named)}"
        sentence += f", and probably in {listed(probably)}." if clearly and probably else "."
        tone = "bad" if tone == "bad" else "unsure"
    if tone != "bad" and (shifted := missed_sets(choice)):
        is_clear = any(
            verdict(choice.assessments[n], choice.target_error) == "missed" for n in shifted
        )
        how = "missed" if is_clear else "probably missed"
        outcome += f"; {how} under shift"
        sentence += f" It was {how} on shifted images."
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
        _calibration_line(model),
        _damaged_line(model),
        _scope(model),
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


def _damaged_line(model: RecommendedModel) -> str:
    choice = model.choice
    if choice.threshold is None or not (found := choice.assessments.get(DAMAGED)):
        return ""
    text = (
        f"On test {model.noun}s that are noisy, blurred, compressed, faded, redrawn, "
        f"inverted or turned, its accuracy is {share(found.accuracy)}. "
        f"It answers {out_of(found.answered, found.images)}"
    )
    return f"{text}, and {found.wrong:,} of those wrongly." if found.answered else f"{text}."


def _scope(model: RecommendedModel) -> str:
    sets, examples = model.choice.assessments, model.study.on_test("summary")["examples"]
    scored, said = int(examples.max()) if len(examples) else 0, []
    if (listed_as_test := model.sizes.get("test", 0)) > scored > 0:
        said.append(f"Of the dataset's {listed_as_test:,} test images, {scored:,} count here.")
        if any(name.startswith("domain:") for name in sets):
            said.append("The others are of domains that it was not trained on: its shifted sets.")
    if leaked := model.choice.leaked:
        said.append(
            f"The model's scores leave out {counted(leaked, 'test image')} with a near copy in "
            "another split, which the tables of methods include."
        )
    if model.noun == "case":
        cases, kept = counted(sets["test"].images, "case"), scored - leaked
        said.append(f"It gives one answer for each case: {kept:,} test images make {cases}.")
    return " ".join(said)


def _calibration_line(model: RecommendedModel) -> str:
    choice = model.choice
    ece, floor = choice.test["ece"] or 0, choice.test["ece_floor_high"] or 0
    size = "no more" if ece <= floor else "more"
    text = (
        f"Its confidence is off by {100 * ece:.2f} points on average (ECE), {size} than chance "
        "gives on a test set of this size."
    )
    if rival := rival_of(choice):
        title, theirs = model.study.title(rival[0]), rival[1]["ece"] or 0
        text += f" The baseline model ({title}) is off by {100 * theirs:.2f} points."
    return text
