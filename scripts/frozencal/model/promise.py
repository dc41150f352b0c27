"""The error threshold (selective risk control), and the promise that rests on it."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import betainc, betaincinv

from frozencal.arrays import Array
from frozencal.findings import Finding

# What a model promises about its answers, and the words for it.

# The labelled rows that a threshold was tested on.
Evidence = Literal[
    "fresh",  # took no part in training, choosing or calibrating
    "calibration",  # also fitted the calibrator
    "validation",  # also chose the model and fitted its calibrator
    "out_of_fold",  # were each scored by the head of another fold, not by the exported one
    "reweighted",  # were drawn from earlier ones to match new class shares
    "reused",  # include images that the model had already been fitted on
]
_GUARANTEE = "a guarantee, provided that those {}s were independent and new to the model"

AnswerFor = Literal["image", "group"]
NOUNS = {"image": "image", "group": "case"}  # what every count of "images" is then a count of


@dataclass(frozen=True)
class Shortfall:
    """What labelled images can do, where they cannot support the target."""

    supported_error: float | None  # the lowest target that they do support, if any under 50%
    supported_share: float | None  # the share answered at that target
    more_images: int | None  # about how many more it would take; None if more would not help


@dataclass(frozen=True)
class WeakClass:
    """A true class whose answered images were wrong clearly more often than the target."""

    name: str
    answered: int
    wrong: int


@dataclass(frozen=True, kw_only=True)
class Catch:
    """A class of which the model labels rightly, or refers, at least a `share`."""

    name: str
    label: int
    share: float
    asked: bool  # by the user; otherwise the class would have been given up
    images: int  # the labelled ones of this class
    lost: int  # of those, the ones answered as another class
    needed: int | None = None  # how many images it would take, if there are too few
    answer_for: AnswerFor = "image"

    def as_caution(self) -> Finding:
        counts = {"images": self.images, "needed": self.needed, "noun": NOUNS[self.answer_for]}
        return Finding("catch_lacks_images", tone="bad", name=self.name, share=self.share, **counts)


@dataclass(frozen=True, kw_only=True)
class Promise:
    """With probability `assurance`, at most `target_error` of the answered images are wrong."""

    threshold: float | None  # the lowest confidence that is answered; None answers nothing
    target_error: float
    assurance: float | None = None
    guaranteed: bool = False  # otherwise an approximation, for the reasons in `caveats`
    caveats: tuple[str, ...] = ()
    # The labelled rows that it rests on, and how the rules did on them.
    evidence: Evidence = "validation"
    images: int = 0
    groups: int = 0
    answered: int = 0
    wrong: int = 0
    shortfall: Shortfall | None = None
    weak_class: WeakClass | None = None
    catches: tuple[Catch, ...] = ()
    all_referred: bool = False  # there would be a threshold, but for the catches
    changed_threshold: float | None = None  # the most that is asked of one that looks changed
    answer_for: AnswerFor = "image"

    def as_caution(self) -> Finding:
        """Why there is no threshold, and what it would take to get one."""
        if self.all_referred:
            return Finding("all_referred", tone="bad", classes=[each.name for each in self.catches])
        return Finding(
            "always_abstains",
            tone="bad",
            target_error=self.target_error,
            assurance=self.assurance,
            images=self.images,
            groups=self.groups,
            shortfall=vars(self.shortfall) if self.shortfall else None,
            noun=NOUNS[self.answer_for],
        )

    def __str__(self) -> str:
        """The promise and its grounds, or what it would take to make one."""
        words = str(self.as_caution()) if self.threshold is None else _described(self)
        catches = [each for each in self.catches if self.threshold is not None or each.needed]
        caught = [_catch(each, self.assurance) for each in catches]
        return " ".join([*caught, words] if self.all_referred else [words, *caught])


def _described(promise: Promise) -> str:
    target, caveats = in_percent(promise.target_error), "; ".join(promise.caveats)
    noun = NOUNS[promise.answer_for]
    words = f"The model answers when its confidence is at least {promise.threshold:.3f}"
    if (promise.changed_threshold or 0) > (promise.threshold or 0):
        words += f", and asks more of {noun}s that look changed"
    words += ". "
    if promise.assurance is None:
        words += f"At most {target} of its answers wrong is an aim, not a promise: {caveats}."
    else:
        grade = f"an approximation, because {caveats}"
        grade = _GUARANTEE.format(noun) if promise.guaranteed else grade
        words += (
            f"With {in_percent(promise.assurance)} assurance, at most {target} of its answers are "
            f"wrong on {noun}s like the {_evidence(promise)} that this was tested on. "
            f"That is {grade}."
        )
    if weak := promise.weak_class:
        words += (
            f" The target is for all answers together: of {weak.answered:,} answered images of "
            f'class "{weak.name}", {weak.wrong:,} were wrong.'
        )
    return words


def _catch(catch: Catch, assurance: float | None) -> str:
    share, name = in_percent(catch.share), f'"{catch.name}"'
    if catch.needed:
        return str(catch.as_caution())
    if not catch.asked:
        return (
            f"It would often miss the class {name}, so it refers {NOUNS[catch.answer_for]}s that "
            f"may be of it. That leaves {catch.lost:,} of {catch.images:,} answered wrongly."
        )
    grade = (
        f"With {in_percent(assurance)} assurance, it labels" if assurance else "It aims to label"
    )
    verb = "refers" if assurance else "refer"
    return f"{grade} rightly or {verb} at least {share} of the class {name}."


def _evidence(promise: Promise) -> str:
    groups = f" in {promise.groups:,} groups" if promise.groups < promise.images else ""
    return f"{promise.images:,} labelled {NOUNS[promise.answer_for]}s{groups}"


def in_percent(share: float) -> str:
    return f"{100 * share:.4g}%"


# Statistics in which a group of related images counts as one unit.

_ROUNDING = 1e-9


def running_units(groups: Array) -> Array:
    """How many independent images the first 1, 2, ... rows are worth.

    A group's images are assumed to be right or wrong together, which is the worst case. This is
    Kish's effective size: the number of groups if they are equally large, and fewer otherwise.
    """
    order = np.argsort(groups, kind="stable")
    earlier_in_group = np.empty(len(groups))
    earlier_in_group[order] = np.arange(len(groups)) - groups[order].searchsorted(groups[order])
    squared_sizes = np.cumsum(2 * earlier_in_group + 1)
    units: Array = np.arange(1.0, len(groups) + 1) ** 2 / squared_sizes
    return units


def share_interval(hits: Array, groups: Array) -> tuple[float, float]:
    """The 95% Clopper-Pearson interval for the share of `hits` that are true."""
    units = running_units(groups)[-1]
    some, rest = units * hits.mean(), units * (1 - hits.mean())
    low = betaincinv(some, rest + 1, 0.025) if some else 0.0
    high = betaincinv(some + 1, rest, 0.975) if rest else 1.0
    return float(low), float(high)


def conformal_quantile(scores: Array, groups: Array, share: float) -> float:
    """The score that a new group's image stays at or under with probability `share`.

    Without groups it is the ceil((n + 1) * share)-th smallest. It is infinite for too few rows.
    """
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.argsort(scores)
    units_so_far = np.cumsum(1 / sizes[group_of[order]])
    rank = units_so_far.searchsorted((len(sizes) + 1) * share - _ROUNDING)
    return float(scores[order[rank]]) if rank < len(scores) else np.inf


# The confidence from which a model answers.

_STARTS_APART = 3  # the walk gets another starting point each time that the rows triple
_LOOSER_TARGETS = np.arange(1, 50) / 100
_GROWTH_TRIED = np.geomspace(1.02, 100, 120)
_USEFUL_SHARE = 0.1  # more images "would do" only if the model then answers this share


@dataclass(frozen=True)
class Curve:
    """Labelled rows at or above each distinct confidence, from the highest down."""

    levels: Array
    answered: Array
    error: Array
    units: Array  # how many independent rows the answered ones are worth

    @classmethod
    def of(cls, confidence: Array, correct: Array, groups: Array) -> "Curve":
        order = np.argsort(-confidence, kind="stable")
        last = np.flatnonzero(np.diff(confidence[order], append=-1.0))
        error = np.cumsum(~correct[order])[last] / (last + 1)
        return cls(confidence[order[last]], last + 1, error, running_units(groups[order])[last])

    def threshold_at(self, index: int) -> float:
        """Halfway to the next level. Below the last one the rows say nothing, so it stops there."""
        return float(self.levels[index : index + 2].mean())


def find_threshold(curve: Curve, target: float, assurance: float | None) -> float | None:
    """The lowest threshold that keeps the error within `target`, or None if there is none."""
    index = _aimed(curve, target) if assurance is None else _tested(curve, target, assurance)
    return None if index is None else curve.threshold_at(index)


def fewest_units(target: float, risk: float) -> float:
    """How many answers without an error it takes to pass a test at level `risk`."""
    return math.log(risk) / math.log1p(-target)


def _aimed(curve: Curve, target: float) -> int | None:
    """The loosest level at which these rows meet the target. New rows miss it half of the time."""
    # A handful of right answers is no evidence: there must be room for one error.
    has_room = curve.answered * target >= 1
    has_room[-1:] = True
    meets = np.flatnonzero((curve.error <= target) & has_room)
    return int(meets[-1]) if len(meets) else None


def _tested(curve: Curve, target: float, assurance: float) -> int | None:
    """Learn then Test: walk from strict to loose levels while a binomial test passes.

    One early error would end a single walk, so the allowed risk is split over a few starting
    points. A walk that reaches the next start hands its share on (the fallback procedure).
    """
    if not len(curve.levels) or target == 0:
        return None
    if target == 1:
        return len(curve.levels) - 1
    wrong = curve.units * curve.error
    p_values = betainc(curve.units - wrong, wrong + 1, 1 - target)
    starts = _starting_points(curve.units, target, 1 - assurance)
    loosest, risk = None, 0.0
    for start, end in zip(starts, [*starts[1:], len(p_values)], strict=True):
        risk += (1 - assurance) / len(starts)
        passed = int(np.logical_and.accumulate(p_values[start:end] <= risk).sum())
        if passed:
            loosest = start + passed - 1
        if start + passed < end:
            risk = 0.0
    return loosest


def _starting_points(units: Array, target: float, risk: float) -> list[int]:
    """Spread from the first level that could pass. They must not depend on which rows are wrong."""
    # A large group lowers the units, and a walk that starts before such a dip would end in it.
    reached = np.minimum.accumulate(units[units.argmax() :: -1])[::-1]
    room = max(1.0, reached[-1] / max(1.0, fewest_units(target, risk)))
    count = 1 + int(math.log(room, _STARTS_APART))
    wanted = np.geomspace(fewest_units(target, risk / count), reached[-1], count + 1)[:-1]
    return sorted(int(index) for index in reached.searchsorted(wanted))


def shortfall(curve: Curve, images: int, target: float, assurance: float) -> Shortfall:
    """What `images` labelled rows support in place of the target, and how many more it needs."""

    def share_answered(tried: Curve, error: float) -> float:
        index = _tested(tried, error, assurance)
        return 0.0 if index is None else float(tried.answered[index] / images)

    def is_enough(growth: float) -> bool:
        return share_answered(replace(curve, units=curve.units * growth), target) >= _USEFUL_SHARE

    looser = _LOOSER_TARGETS[target < _LOOSER_TARGETS]
    supported = next((float(error) for error in looser if share_answered(curve, error)), None)
    growth = next(filter(is_enough, _GROWTH_TRIED), None)
    return Shortfall(
        supported,
        None if supported is None else share_answered(curve, supported),
        None if growth is None else _rounded_up(images * (growth - 1)),
    )


def _rounded_up(count: float) -> int:
    """To two digits, since it is a rough estimate."""
    step = 10 ** max(0, len(str(math.ceil(count))) - 2)
    return int(math.ceil(count / step) * step)


def catch_floor(
    scores: Array, groups: Array, share: float, assurance: float | None
) -> float | None:
    """The highest floor that a `share` of new scores reach, or None if the rows are too few.

    With an `assurance` it is a binomial test on an order statistic, and otherwise conformal.
    """
    if not len(scores):
        return None
    if assurance is None:
        return max(-conformal_quantile(-scores, groups, share), float(scores.min()))
    units = running_units(groups)[-1]
    lost = units * np.arange(len(scores)) / len(scores)
    passed = int((betainc(units - lost, lost + 1, share) <= 1 - assurance).sum())
    return float(np.sort(scores)[passed - 1]) if passed else None
