"""The confidence from which a model answers."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betainc

from frozencal.decisions.units import running_units
from frozencal.records.arrays import Array
from frozencal.records.promises import Shortfall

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
    reached = np.maximum.accumulate(units)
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
