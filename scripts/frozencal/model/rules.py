"""When a model answers: fitting its rules, applying them, and how that turned out."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import betainc, softmax

from frozencal.analysis.results import Outcomes
from frozencal.arrays import Array
from frozencal.errors import InputError
from frozencal.model.familiarity import fit_limit
from frozencal.model.promise import (
    Curve,
    Evidence,
    Promise,
    WeakClass,
    conformal_quantile,
    find_threshold,
    in_percent,
    running_units,
    share_interval,
    shortfall,
)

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

    def __post_init__(self) -> None:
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
            plain = bool if name == "sets_per_class" else float
            object.__setattr__(self, name, None if value is None else plain(value))


@dataclass(frozen=True)
class Rules:
    """All that turns calibrated logits and an unfamiliarity score into decisions."""

    policy: Policy
    promise: Promise
    set_floors: tuple[float, ...] | None = None  # the probability that puts each class in a set
    unfamiliar_above: float | None = None  # None flags nothing


@dataclass(frozen=True)
class HeldOut:
    """Some of the labelled rows that rules were fitted on, kept to refit them for new shares."""

    logits: Array  # [rows, classes] calibrated, before any `ShareShift`
    labels: Array  # [rows]
    groups: Array  # [rows]
    unfamiliarity: Array | None = None  # [rows]
    positions: Array | None = None  # [rows] in the set that they came from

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

REASONS = ("", "unfamiliar", "no threshold", "low confidence")


@dataclass(frozen=True)
class Decisions:
    """What a model makes of each image."""

    predicted: Array  # [rows] indexing the classes
    confidence: Array  # [rows] the probability of the predicted class
    abstain: Array  # [rows] bool
    unfamiliar: Array  # [rows] bool
    reason: Array | None = None  # [rows] indexing REASONS
    label_set: Array | None = None  # [rows, classes] bool, if sets are on
    unfamiliarity: Array | None = None  # [rows] the flag's score, if the flag is on

    def arrays(self) -> dict[str, Array]:
        return {name: each for name, each in vars(self).items() if each is not None}

    def table(self, classes: Sequence[object]) -> pd.DataFrame:
        names, sets = np.array(classes, object), self.label_set
        return pd.DataFrame(
            {
                "label": names[self.predicted].tolist(),
                "confidence": self.confidence,
                "abstain": self.abstain,
                "unfamiliar": self.unfamiliar,
                "reason": None if self.reason is None else np.array(REASONS)[self.reason].tolist(),
                "label_set": None if sets is None else [names[row].tolist() for row in sets],
            }
        )


ANSWER_COLUMNS = tuple(Decisions(*np.zeros((4, 0), int)).table([]))


def decide(rules: Rules, probabilities: Any, unfamiliarity: Any = None, xp: Any = np) -> Decisions:
    """Without `unfamiliarity`, nothing is flagged. With torch as `xp`, ONNX can trace this."""
    confidence, threshold = xp.amax(probabilities, 1), rules.promise.threshold
    unfamiliar = confidence < 0
    if rules.unfamiliar_above is None or unfamiliarity is None:
        unfamiliarity = None
    else:
        unfamiliar = unfamiliarity > rules.unfamiliar_above
    unsure = confidence < (np.inf if threshold is None else threshold)
    reason = xp.where(
        unsure, REASONS.index("no threshold" if threshold is None else "low confidence"), 0
    )
    reason = xp.where(unfamiliar, REASONS.index("unfamiliar"), reason)
    floors = rules.set_floors
    return Decisions(
        predicted=xp.argmax(probabilities, 1),
        confidence=confidence,
        abstain=reason > 0,
        unfamiliar=unfamiliar,
        reason=reason,
        label_set=None if floors is None else probabilities >= xp.asarray(floors),
        unfamiliarity=unfamiliarity,
    )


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


def fit_set_floors(
    probabilities: Array, labels: Array, groups: Array, coverage: float, per_class: bool
) -> tuple[float, ...]:
    """A floor for each class. With too few rows it is 0, and the class is in every set."""
    of_truth = probabilities[np.arange(len(labels)), labels]

    def floor(rows: Array | slice) -> float:
        return max(0.0, -conformal_quantile(-of_truth[rows], groups[rows], coverage))

    classes = probabilities.shape[1]
    if per_class:
        return tuple(floor(labels == label) for label in range(classes))
    return (floor(slice(None)),) * classes


# Fit the rules on held-out logits, and apply them. Neither needs features.

_CAVEATS: dict[Evidence, str] = {
    "calibration": "the same images also fitted the calibrator",
    "validation": "the same images also chose the model and fitted its calibrator",
    "out_of_fold": "each image was scored by a head that was trained without its fold, "
    "and the model combines those heads",
    "reweighted": "earlier images were redrawn to the new class shares, which assumes that each "
    "class still looks the same",
    "reused": "the model had already been fitted on some of those images",
}
_GROUPED = "related images were counted as one by their effective number"
_UNTESTED = "the threshold was not tested for any assurance"
_WEAK_CLASS_LEVEL = 0.05


def probabilities_of(logits: Array) -> Array:
    probabilities: Array = softmax(np.asarray(logits, np.float64), axis=1)
    return probabilities


def fit_rules(
    held_out: HeldOut,
    classes: Sequence[str],
    policy: Policy,
    evidence: Evidence = "validation",
    kept_limit: float | None = None,
) -> Rules:
    """The threshold is tested on the rows that the flag lets through, so the promise holds for the
    two together. The flag's limit is fitted on these rows, unless there is a `kept_limit`.
    """
    labels, groups, unfamiliarity = held_out.labels, held_out.groups, held_out.unfamiliarity
    probabilities = probabilities_of(held_out.logits)
    limit = familiar = None
    if unfamiliarity is not None and policy.unfamiliar_rate is not None:
        limit = kept_limit or fit_limit(unfamiliarity, groups, policy.unfamiliar_rate)
        familiar = unfamiliarity <= limit
    floors = None
    if policy.set_coverage is not None:
        floors = fit_set_floors(
            probabilities, labels, groups, policy.set_coverage, policy.sets_per_class
        )

    outcomes = Outcomes(labels, groups, probabilities.argmax(axis=1), probabilities.max(axis=1))
    return Rules(policy, fit_promise(outcomes, classes, policy, evidence, familiar), floors, limit)


def fit_promise(
    held_out: Outcomes,
    classes: Sequence[str],
    policy: Policy,
    evidence: Evidence = "validation",
    familiar: Array | None = None,
) -> Promise:
    """The threshold for held-out answers, of which only the `familiar` ones can be given."""
    labels, groups, correct = held_out.labels, held_out.groups, held_out.correct
    confidence = held_out.confidence.astype(np.float64)
    familiar = np.ones(len(labels), bool) if familiar is None else familiar
    curve = Curve.of(confidence[familiar], correct[familiar], groups[familiar])
    threshold = find_threshold(curve, policy.target_error, policy.assurance)
    answered = familiar & _reaches(confidence, threshold)
    group_count = len(np.unique(groups))
    caveats = _caveats(policy, evidence, grouped=group_count < len(groups))
    promise = Promise(
        threshold=threshold,
        target_error=policy.target_error,
        assurance=policy.assurance,
        guaranteed=not caveats,
        caveats=caveats,
        evidence=evidence,
        images=len(labels),
        groups=group_count,
        answered=int(answered.sum()),
        wrong=int((answered & ~correct).sum()),
        weak_class=_weak_class(
            labels[answered], correct[answered], groups[answered], classes, policy.target_error
        ),
    )
    if threshold is None and policy.assurance is not None:
        missing = shortfall(curve, len(labels), policy.target_error, policy.assurance)
        return replace(promise, shortfall=missing)
    return promise


def with_threshold(rules: Rules, threshold: float | None, target_error: float) -> Rules:
    """Rules with a threshold that was set by hand. It promises nothing."""
    if (threshold, target_error) == (rules.promise.threshold, rules.promise.target_error):
        return rules
    promise = Promise(threshold=threshold, target_error=target_error, caveats=(_UNTESTED,))
    return replace(rules, policy=replace(rules.policy, target_error=target_error), promise=promise)


def _reaches(confidence: Array, threshold: float | None) -> Array:
    return confidence.astype(np.float64) >= (np.inf if threshold is None else threshold)


def _caveats(policy: Policy, evidence: Evidence, grouped: bool) -> tuple[str, ...]:
    if policy.assurance is None:
        return (_UNTESTED,)
    return tuple(filter(None, [_CAVEATS.get(evidence), _GROUPED if grouped else None]))


def _weak_class(
    labels: Array, correct: Array, groups: Array, classes: Sequence[str], target: float
) -> WeakClass | None:
    """The promise is about all answers together, which can hide a rare class that is missed."""
    answered = np.bincount(labels, minlength=len(classes))
    wrong = np.bincount(labels[~correct], minlength=len(classes))
    p_values = np.ones(len(classes))
    for label in np.flatnonzero(wrong):
        units = running_units(groups[labels == label])[-1]
        wrong_units = units * wrong[label] / answered[label]
        p_values[label] = betainc(wrong_units, units - wrong_units + 1, target)  # binomial tail
    worst = int(p_values.argmin())
    if p_values[worst] * len(classes) > _WEAK_CLASS_LEVEL:
        return None
    return WeakClass(classes[worst], int(answered[worst]), int(wrong[worst]))


def assess(decisions: Decisions, labels: Array, groups: Array | None = None) -> Assessment:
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
    )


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
