"""When a model answers: its rules, applying them, and how that turned out."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import softmax

from frozencal.arrays import Array
from frozencal.errors import InputError
from frozencal.model.promise import (
    NOUNS,
    AnswerFor,
    Catch,
    Promise,
    in_percent,
    share_interval,
)

DAMAGED = "damaged images"  # the set of test images with the damage that a model rehearses
_LEAST_DOUBT = 1e-7  # about what float32 can tell from certainty

# How much held-out evidence a model keeps: at most 8 MB up to 1,000 classes.
_KEPT_LOGITS, _KEPT_ROWS = 2_000_000, (2_000, 20_000)


@dataclass(frozen=True)
class Policy:
    """What the user asks of a model."""

    target_error: float = 0.05  # among the answered images
    assurance: float | None = 0.9  # the chance of meeting it; None only aims at it, untested
    set_coverage: float | None = 0.9  # the share of label sets that hold the true class
    sets_per_class: bool = False  # reach that coverage in every class
    unfamiliar_rate: float | None = 0.02  # the share of ordinary images that may be flagged
    catch: Mapping[str, float] = field(default_factory=dict)  # by class, the least share not lost
    answer_for: AnswerFor = "image"  # with "group", each row that rules see is a case

    def __post_init__(self) -> None:
        if self.answer_for not in list(NOUNS):
            raise InputError(f'answer_for must be "image" or "group", not {self.answer_for!r}.')
        asked = self.catch or {}
        if not isinstance(asked, Mapping) or not all(
            isinstance(share, Real) and 0 < float(share) < 1 for share in asked.values()
        ):
            raise InputError(
                "catch must give each class a share above 0 and below 1, as in {'dress': 0.98}, "
                f"not {self.catch!r}."
            )
        if not (isinstance(self.target_error, Real) and 0 <= self.target_error <= 1):
            raise InputError(
                f"target_error must be a share from 0 to 1, not {self.target_error!r}. "
                "For 5%, give 0.05."
            )
        for name in ("assurance", "set_coverage", "unfamiliar_rate"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and 0 < float(value) < 1):
                raise InputError(
                    f"{name} must be a share above 0 and below 1, or None to turn it off, "
                    f"not {value!r}."
                )
        # A card holds plain values, and users also pass NumPy's.
        for name, value in vars(self).items():
            if name not in ("catch", "answer_for"):
                plain = bool if name == "sets_per_class" else float
                object.__setattr__(self, name, None if value is None else plain(value))
        object.__setattr__(self, "catch", {str(name): float(asked[name]) for name in asked})


@dataclass(frozen=True)
class Rules:
    """All that turns calibrated logits and an unfamiliarity score into decisions."""

    policy: Policy
    promise: Promise
    set_floors: tuple[float, ...] | None = None  # the probability that puts each class in a set
    unfamiliar_above: float | None = None  # None flags nothing
    unfamiliar_if_sure: float | None = None  # a wider limit, for sure answers
    sure_from: float = 0.97  # the confidence that makes an answer sure
    # An image is between classes, and flagged, unless a second class is this many times further.
    rival_ratio: float | None = None
    changed_above: float | None = None  # from this `change` on, the stricter thresholds apply
    changed_from: float | None = None  # and from this lower one on, more and more of them
    changed_thresholds: tuple[float, ...] = ()  # by the class that would be answered
    unnoticed_damage: float = 1  # the share of rehearsed copies that did not look changed
    class_floors: tuple[float, ...] | None = None  # the probability that refers another's answer
    sets_hold_likeliest: bool = False


@dataclass(frozen=True)
class HeldOut:
    """Some of the labelled rows that rules were fitted on, kept to refit them for new shares."""

    logits: Array  # [rows, classes] calibrated, before any `ShareShift`
    labels: Array  # [rows]
    groups: Array  # [rows]
    unfamiliarity: Array | None = None  # [rows]
    change: Array | None = None  # [rows]
    positions: Array | None = None  # [rows] in the set that they came from
    rival: Array | None = None  # [rows] the distance to the second nearest class

    def take(self, rows: Array) -> "HeldOut":
        return HeldOut(
            **{name: each[rows] for name, each in vars(self).items() if each is not None}
        )

    def sample(self) -> "HeldOut":
        """All rows, or a fixed draw that keeps the model small."""
        rows, classes = self.logits.shape
        most = np.clip(_KEPT_LOGITS // classes, *_KEPT_ROWS)
        kept = self.take(np.sort(np.random.default_rng(0).permutation(rows)[:most]))
        return replace(
            kept,
            logits=kept.logits.astype(np.float32),
            labels=kept.labels.astype(np.int64),
            groups=np.unique(kept.groups, return_inverse=True)[1],
        )


@dataclass(frozen=True)
class ShareShift:
    """Moves calibrated logits to other class shares."""

    shares: tuple[float, ...]
    scale: float
    offsets: tuple[float, ...]

    def apply(self, logits: Array) -> Array:
        return logits * self.scale + self.offsets


# The table of answers. Python, the commands, a run's tables and ONNX all take it from `decide`.

REASONS = ("", "unfamiliar", "no threshold", "low confidence", "changed image", "few images")


def reasons_of(classes: Sequence[object]) -> list[str]:
    return [*REASONS, *(f"may be {name}" for name in classes)]


@dataclass(frozen=True)
class Decisions:
    """What a model makes of each image."""

    predicted: Array  # [rows] indexing the classes
    confidence: Array  # [rows] the probability of the predicted class
    abstain: Array  # [rows] bool
    unfamiliar: Array  # [rows] bool
    reason: Array | None = None  # [rows] indexing `reasons_of`
    label_set: Array | None = None  # [rows, classes] bool, if sets are on
    unfamiliarity: Array | None = None  # [rows] the flag's score, if the flag is on

    def arrays(self) -> dict[str, Array]:
        return {name: each for name, each in vars(self).items() if each is not None}

    def table(self, classes: Sequence[object]) -> pd.DataFrame:
        names, sets, reasons = np.array(classes, object), self.label_set, reasons_of(classes)
        return pd.DataFrame(
            {
                "label": names[self.predicted].tolist(),
                "confidence": self.confidence,
                "abstain": self.abstain,
                "unfamiliar": self.unfamiliar,
                "reason": None if self.reason is None else [reasons[each] for each in self.reason],
                "label_set": None if sets is None else [names[row].tolist() for row in sets],
            }
        )


ANSWER_COLUMNS = tuple(Decisions(*np.zeros((4, 0), int)).table([]))


def change_for_confidence(
    change: Any, confidence: Any, strict: Any, start: float, xp: Any = np
) -> Any:
    """The change, made larger the further an answer falls short of its `strict` threshold.

    So half way from `start` to the limit, it needs half of the threshold's nines: 0.9 for 0.99.
    """
    has, needs = (xp.log(xp.clip(1 - each, _LEAST_DOUBT, None)) for each in (confidence, strict))
    return start + (change - start) * needs / has


def decide(
    rules: Rules,
    probabilities: Any,
    unfamiliarity: Any = None,
    change: Any = None,
    rival: Any = None,
    xp: Any = np,
) -> Decisions:
    """Each row on its own. With torch as `xp`, ONNX can trace this.

    Without `unfamiliarity` nothing is flagged, and without `change` every image counts as changed.
    """
    predicted, confidence = xp.argmax(probabilities, 1), xp.amax(probabilities, 1)
    is_likeliest = predicted[:, None] == xp.arange(probabilities.shape[1])
    promise, unfamiliar = rules.promise, confidence < 0
    # Of the reasons that apply, the last one stands.
    reason = xp.zeros_like(predicted)
    if rules.changed_thresholds:
        strict = xp.asarray(rules.changed_thresholds)[predicted]
        unsure = confidence < strict
        if change is not None:
            if rules.changed_from is not None:
                change = change_for_confidence(change, confidence, strict, rules.changed_from, xp)
            unsure = unsure & (change > rules.changed_above)
        reason = xp.where(unsure, REASONS.index("changed image"), reason)
    reason = xp.where(
        confidence < (promise.threshold or 0), REASONS.index("low confidence"), reason
    )
    if rules.class_floors is not None:
        possible = (probabilities >= xp.asarray(rules.class_floors)) & ~is_likeliest
        referred = xp.argmax(xp.where(possible, probabilities, -1.0), 1)
        reason = xp.where(xp.any(possible, 1), len(REASONS) + referred, reason)
    if promise.threshold is None:
        reason = xp.full_like(predicted, REASONS.index("no threshold"))
    if rules.unfamiliar_above is None or unfamiliarity is None:
        unfamiliarity = None
    else:
        unfamiliar = unfamiliarity > rules.unfamiliar_above
        if rules.unfamiliar_if_sure is not None:
            is_excused = (confidence >= rules.sure_from) & (
                unfamiliarity <= rules.unfamiliar_if_sure
            )
            unfamiliar = unfamiliar & ~is_excused
        if rules.rival_ratio is not None and rival is not None:
            unfamiliar = unfamiliar | (rival < rules.rival_ratio * unfamiliarity)
        reason = xp.where(unfamiliar, REASONS.index("unfamiliar"), reason)
    sets = None
    if rules.set_floors is not None:
        sets = probabilities >= xp.asarray(rules.set_floors)
        sets = sets | is_likeliest if rules.sets_hold_likeliest else sets
    return Decisions(predicted, confidence, reason > 0, unfamiliar, reason, sets, unfamiliarity)


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """A table of answers as a CSV file holds it, with each label set as a JSON list."""
    sets = [
        json.dumps(each, ensure_ascii=False) if isinstance(each, list) else ""
        for each in table["label_set"]
    ]
    return table.assign(label_set=sets)


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """How decisions on labelled images turned out. Shares are fractions."""

    images: int
    accuracy: float  # of all images, answered or not
    answered: int
    wrong: int  # of the answered
    share_answered: float
    error: float | None  # among the answered; None if there are none
    error_low: float | None  # a 95% interval in which a group counts as one unit
    error_high: float | None
    share_flagged: float | None  # as unfamiliar; None if the flag is off
    set_coverage: float | None
    set_size: float | None  # mean number of classes
    catches: tuple[Catch, ...] = ()  # the promise's, counted on these images
    answer_for: AnswerFor = "image"


UNTESTED = "the threshold was not tested for any assurance"


def probabilities_of(logits: Array) -> Array:
    probabilities: Array = softmax(np.asarray(logits, np.float64), axis=1)
    return probabilities


def with_threshold(rules: Rules, threshold: float | None, target_error: float) -> Rules:
    """Rules with a threshold that was set by hand. It promises nothing."""
    if (threshold, target_error) == (rules.promise.threshold, rules.promise.target_error):
        return rules
    strict = rules.promise.changed_threshold
    catches = rules.promise.catches  # their floors go on referring, now as aims
    promise = Promise(
        threshold=threshold,
        target_error=target_error,
        caveats=(UNTESTED,),
        changed_threshold=strict,
        catches=catches,
        answer_for=rules.policy.answer_for,
    )
    return replace(rules, policy=replace(rules.policy, target_error=target_error), promise=promise)


def assess(
    decisions: Decisions, labels: Array, groups: Array | None = None, catches: Sequence[Catch] = ()
) -> Assessment:
    """`labels` index the classes. Without `groups` the rows are independent."""
    rows = np.arange(len(labels))
    groups = rows if groups is None else groups
    answered, wrong = ~decisions.abstain, decisions.predicted != labels
    error = low = high = None
    if answered.any():
        error = float(wrong[answered].mean())
        low, high = share_interval(wrong[answered], groups[answered])
    sets, has_flag = decisions.label_set, decisions.unfamiliarity is not None
    return Assessment(
        images=len(labels),
        accuracy=float((~wrong).mean()),
        answered=int(answered.sum()),
        wrong=int(wrong[answered].sum()),
        share_answered=float(answered.mean()),
        error=error,
        error_low=low,
        error_high=high,
        share_flagged=float(decisions.unfamiliar.mean()) if has_flag else None,
        set_coverage=None if sets is None else float(sets[rows, labels].mean()),
        set_size=None if sets is None else float(sets.sum(axis=1).mean()),
        catches=tuple(counted_on(each, labels, answered & wrong) for each in catches),
    )


def counted_on(catch: Catch, labels: Array, is_lost: Array) -> Catch:
    members = labels == catch.label
    return replace(catch, images=int(members.sum()), lost=int(is_lost[members].sum()))


# How a promise turned out, in plain words.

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


def is_kept(catch: Catch) -> bool:
    return catch.lost <= (1 - catch.share) * catch.images + 1e-9


def describe_catch(catch: Catch) -> str:
    if not catch.images:
        return f'No image was of the class "{catch.name}", so its catch is unchecked.'
    return (
        f"It labelled rightly or referred {catch.images - catch.lost:,} of {catch.images:,} "
        f'"{catch.name}", which {"meets" if is_kept(catch) else "misses"} the '
        f"{'catch' if catch.asked else 'aim'} of {in_percent(catch.share)}."
    )


def describe_assessment(assessment: Assessment, target_error: float) -> str:
    counted = f"{assessment.images:,} {NOUNS[assessment.answer_for]}s"
    words = f"The top class is right for {assessment.accuracy:.1%} of {counted}."
    outcome = verdict(assessment, target_error)
    if outcome == "no_answers":
        words += " The model answered none of them."
    else:
        words += (
            f" The model answered {assessment.answered:,} ({assessment.share_answered:.1%}) and "
            f"got {assessment.wrong:,} of those wrong ({assessment.error:.1%}; 95% interval "
            f"{assessment.error_low:.1%} to {assessment.error_high:.1%}). "
        ) + _VERDICTS[outcome].format(target=in_percent(target_error))
    words += "".join(f" {describe_catch(each)}" for each in assessment.catches)
    if assessment.share_flagged is not None:
        words += f" It flagged {assessment.share_flagged:.1%} as unfamiliar."
    if assessment.set_coverage is not None:
        words += (
            f" Its label sets held the true class for {assessment.set_coverage:.1%}, with "
            f"{assessment.set_size:.2f} classes on average."
        )
    return words
