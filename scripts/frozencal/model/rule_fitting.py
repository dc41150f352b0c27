"""Fit a model's rules on held-out logits. It needs no features."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import betainc

from frozencal.analysis.results import Outcomes
from frozencal.arrays import Array
from frozencal.inputs import class_indices
from frozencal.model.familiarity import fit_limit
from frozencal.model.promise import (
    Catch,
    Curve,
    Evidence,
    Promise,
    catch_floor,
    conformal_quantile,
    fewest_units,
    find_threshold,
    running_units,
    shortfall,
)
from frozencal.model.rules import (
    UNTESTED,
    Decisions,
    HeldOut,
    Policy,
    Rules,
    change_for_confidence,
    counted_on,
    decide,
    probabilities_of,
)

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
_REFERRING = "the same images also set which answers are referred"
_WEAK_CLASS_LEVEL = 0.05
_NEVER = 1.0  # a floor that no class but the likeliest can reach
_JUST_UNDER = 1 - 1e-5  # so that the row which set a floor reaches it after any rounding
_FEWEST_COPIES = 3  # answered as a class, for it to have a stricter threshold of its own
# Shares of ordinary images whose answers are given up, to be safer on changed ones.
_RAISING_COST = 0.02  # without rehearsal, all of it for raising the threshold
_ALLOWANCE = 0.025, 0.08  # with rehearsal. It rises as both of the next rates cross their ranges
_ERROR_RANGE, _UNNOTICED_RANGE = (0.03, 0.035), (0.07, 0.11)
_FOR_THRESHOLD = 1 / 3  # of that. The rest is for counting more images as changed
_UNCHANGED_SHARE = 0.1  # of ordinary images, which need no more than the threshold
_SURE = 0.95  # a confidence that images of unrelated classes seldom reach
_RIVAL_RATIO = 1.08
# In ONNX's float32 a threshold this near to 1 would be 1, which rounded confidences reach.
_ALL_BUT_CERTAIN, _OUT_OF_REACH = 1 - 1e-6, 2.0
_EVEN_ODDS = 0.5  # a less confident answer is more likely wrong than right


@dataclass(frozen=True)
class _Trial:
    """Held-out rows, on which a threshold is tested beside any other rules."""

    rows: HeldOut
    classes: Sequence[str]
    evidence: Evidence

    @cached_property
    def probabilities(self) -> Array:
        return probabilities_of(self.rows.logits)

    @cached_property
    def outcomes(self) -> Outcomes:
        rows, probabilities = self.rows, self.probabilities
        return Outcomes(rows.labels, rows.groups, probabilities.argmax(1), probabilities.max(1))

    def decisions(self, rules: Rules) -> Decisions:
        rows = self.rows
        return decide(rules, self.probabilities, rows.unfamiliarity, rows.change, rows.rival)

    def answered(self, rules: Rules) -> Array:
        return ~self.decisions(rules).abstain

    def promise(self, others: Rules, least: float | None = None) -> Promise:
        """It is tested on the rows that the `others` let through, so it holds for all together."""
        given = self.outcomes, self.classes, others.policy, self.evidence, self.answered(others)
        strictest = max(others.changed_thresholds, default=None)
        return replace(fit_promise(*given, least), changed_threshold=strictest)

    def tested(self, others: Rules, least: float | None = None) -> Rules:
        return replace(others, promise=self.promise(others, least))


def fit_rules(
    held_out: HeldOut,
    classes: Sequence[str],
    policy: Policy,
    evidence: Evidence = "validation",
    *,
    rehearsed: HeldOut | None = None,
    unnoticed: float = 1,
    kept: Rules | None = None,
    drawn: Array | None = None,
) -> Rules:
    """Fit the label sets and the flag, the rules for changed images, the threshold, and the floors.

    `rehearsed` are damaged images that looked changed, and `unnoticed` is the share that did not.
    The limits of `kept` stand: refitted on unusual rows, they would let anything through. `drawn`
    are rows in new class shares. A class's own floor does not depend on those.
    """
    whole = _Trial(held_out, classes, evidence)
    trial = whole if drawn is None else replace(whole, rows=held_out.take(drawn))
    others = _sets_and_flag(trial, policy, kept)
    if rehearsed is None or held_out.change is None:
        tested, spare = trial.tested(others), int(len(trial.rows.labels) * _RAISING_COST)
        least = max(tested.promise.threshold or 0, _raised_threshold(tested, trial, spare))
    else:
        others = replace(others, unnoticed_damage=unnoticed)
        others, least = _with_rehearsal(others, trial, replace(trial, rows=rehearsed), kept)
    rules = trial.tested(others, least)
    promise = rules.promise

    catches, floors = _fit_catches(held_out, whole.answered(rules), classes, policy)
    if not catches:
        return rules
    others = replace(others, class_floors=floors)
    # The floors count on what the first threshold holds back, so it must not fall.
    if promise.threshold is not None:
        promise = trial.promise(others, least=promise.threshold)
        promise = replace(promise, all_referred=promise.threshold is None, shortfall=None)
    is_lost = whole.answered(replace(others, promise=promise)) & ~whole.outcomes.correct
    caveats = (*promise.caveats, *[_REFERRING] * promise.guaranteed)
    counted = tuple(counted_on(each, held_out.labels, is_lost) for each in catches)
    return replace(
        others, promise=replace(promise, catches=counted, guaranteed=False, caveats=caveats)
    )


def _sets_and_flag(trial: _Trial, policy: Policy, kept: Rules | None) -> Rules:
    """Rules that answer at any confidence."""
    rows, promise = trial.rows, Promise(threshold=0, target_error=policy.target_error)
    rules = Rules(policy, promise, sets_hold_likeliest=True)
    if policy.set_coverage is not None:
        asked = policy.set_coverage, policy.sets_per_class
        floors = fit_set_floors(trial.probabilities, rows.labels, rows.groups, *asked)
        rules = replace(rules, set_floors=floors)
    if rows.unfamiliarity is None or policy.unfamiliar_rate is None:
        return rules
    limit = None
    if kept and kept.policy.unfamiliar_rate == policy.unfamiliar_rate:
        limit = kept.unfamiliar_above
        rules = replace(
            rules,
            unfamiliar_if_sure=kept.unfamiliar_if_sure,
            sure_from=kept.sure_from,
            rival_ratio=kept.rival_ratio,
        )
    limit = limit or fit_limit(rows.unfamiliarity, rows.groups, policy.unfamiliar_rate)
    return replace(rules, unfamiliar_above=limit)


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


def _raised_threshold(tested: Rules, trial: _Trial, spare: int) -> float:
    """A threshold that costs about `spare` of the answers that the tested rules give.

    A good model meets its target at almost any threshold, but its unsure answers are where changed
    images land.
    """
    target = tested.policy.target_error
    given = np.sort(trial.outcomes.confidence[trial.answered(tested)])
    affordable = min(1 - 2 * target, given[: spare + 1].max(initial=0))
    # It fades as the target nears 10%, since a lax one asks for unsure answers too.
    return float(max(affordable, min(_EVEN_ODDS, 1 - 10 * target), 0))


def _with_rehearsal(
    rules: Rules, trial: _Trial, copies: _Trial, kept: Rules | None
) -> tuple[Rules, float]:
    """Spend the allowance: on a raised threshold, which is returned, and then on changed images."""
    outcomes, target = trial.outcomes, rules.policy.target_error
    share = _allowance((~outcomes.correct).mean(), rules.unnoticed_damage)
    allowance = int(len(outcomes.correct) * share)
    fewest_answers = trial.promise(rules).answered - allowance
    rules = rules if kept else _with_flag_between_classes(rules, trial, copies)
    least = _raised_threshold(trial.tested(rules), trial, round(allowance * _FOR_THRESHOLD))

    # The flag stops the worst copies, so they must not set a threshold.
    unflagged = replace(copies, rows=copies.rows.take(copies.answered(rules))).outcomes
    strict = _thresholds_for_changed(unflagged, len(trial.classes), target)
    if kept and kept.changed_above is not None:
        start, limit = kept.changed_from, kept.changed_above
    else:
        threshold = trial.promise(rules, least).threshold or least
        answered = trial.answered(rules) & (outcomes.confidence >= threshold)
        start, limit = _range_of_change(trial, strict, answered, fewest_answers)
    return replace(
        rules, changed_from=start, changed_above=limit, changed_thresholds=tuple(strict.tolist())
    ), least


def _with_flag_between_classes(rules: Rules, trial: _Trial, copies: _Trial) -> Rules:
    """Flag what lies between two classes, and let sure answers lie as far out as harmless copies.

    That is only for classes so far apart that it flags no more ordinary images than before.
    """
    rate, rows, far = rules.policy.unfamiliar_rate, trial.rows, copies.rows.unfamiliarity
    if rate is None or rows.unfamiliarity is None or rows.rival is None or far is None:
        return rules
    limit = np.quantile(np.append(rows.unfamiliarity, far[copies.outcomes.correct]), 1 - rate)
    other = replace(
        rules, unfamiliar_if_sure=float(limit), sure_from=_SURE, rival_ratio=_RIVAL_RATIO
    )
    before, after = (trial.decisions(each).unfamiliar.sum() for each in (rules, other))
    return other if after <= before else rules


def _allowance(error: float, unnoticed_damage: float) -> float:
    """The share of ordinary answers that may be given up. It is large only if both rates are.

    An accurate model has little to hold back. And where nearly all damage clearly looks changed,
    counting more images as changed would hold back only ordinary ones.
    """
    by_error = np.interp(error, _ERROR_RANGE, _ALLOWANCE)
    return float(min(by_error, np.interp(unnoticed_damage, _UNNOTICED_RANGE, _ALLOWANCE)))


def _thresholds_for_changed(rehearsed: Outcomes, classes: int, target: float) -> Array:
    """What damaged images needed to meet the target. Other changes may be harder than those.

    It goes by the answer, since a model takes most of what it cannot read for one or two classes.
    """

    def needed(rows: Array) -> float:
        meets = np.cumsum(~rehearsed.correct[rows]) <= target * np.arange(1, len(rows) + 1)
        refused = rehearsed.confidence[rows[np.flatnonzero(meets).max(initial=-1) + 1 :]]
        return float(np.nextafter(refused.max(initial=0), 2))

    surest_first = np.argsort(-rehearsed.confidence, kind="stable")
    of_class = [surest_first[rehearsed.predicted[surest_first] == k] for k in range(classes)]
    overall = needed(surest_first)
    own = [needed(rows) if len(rows) >= _FEWEST_COPIES else overall for rows in of_class]
    # A class's few copies may have been right by luck, so what all of them needed counts too.
    thresholds = np.maximum(own, np.clip(overall, 1 - 3 * target, 1 - 2 * target))
    return np.where(thresholds > _ALL_BUT_CERTAIN, _OUT_OF_REACH, thresholds)


def _range_of_change(
    trial: _Trial, strict: Array, answered: Array, fewest_answers: int
) -> tuple[float, float]:
    """Over which the need rises. It ends as low as the answers allow, down to the median."""
    change, confidence = trial.rows.change, trial.outcomes.confidence
    assert change is not None
    start, median = np.quantile(change, [_UNCHANGED_SHARE, 0.5]).tolist()
    needed, spare = strict[trial.outcomes.predicted], max(0, int(answered.sum()) - fewest_answers)
    at_stake = change_for_confidence(change, confidence, needed, start)[
        answered & (confidence < needed)
    ]
    return start, float(max([median, *np.sort(at_stake)[::-1][spare : spare + 1]]))


def _fit_catches(
    held_out: HeldOut, answered: Array, classes: Sequence[str], policy: Policy
) -> tuple[list[Catch], tuple[float, ...]]:
    """A floor for each class that the user asked for, and for each that would be given up."""
    labels, groups, probabilities = (
        held_out.labels,
        held_out.groups,
        probabilities_of(held_out.logits),
    )
    correct = probabilities.argmax(axis=1) == labels
    p_values = _weak_class_p(labels[answered], correct[answered], groups[answered], classes, policy)
    names = list(policy.catch)
    named = class_indices(names, classes, len(names), "Correct it in `catch`.").tolist()
    asked = dict(zip(named, policy.catch.values(), strict=True))
    weak = (
        np.flatnonzero(p_values <= _WEAK_CLASS_LEVEL).tolist() if policy.target_error < 0.5 else []
    )
    catches, floors = [], [_NEVER] * len(classes)
    for label, share in sorted((dict.fromkeys(weak, 1 - 2 * policy.target_error) | asked).items()):
        members, assurance = labels == label, policy.assurance if label in asked else None
        scores = np.where(answered & ~correct, probabilities[:, label], _NEVER)[members]
        floor = catch_floor(scores, groups[members], share, assurance)
        floors[label] = 0.0 if floor is None else floor * _JUST_UNDER
        needed = math.ceil(fewest_units(1 - share, 1 - assurance)) if assurance else 1
        catches.append(
            Catch(
                name=classes[label], label=label, share=share, asked=label in asked, images=0,
                lost=0, needed=needed if floor is None else None, answer_for=policy.answer_for,
            )
        )  # fmt: skip
    return catches, tuple(floors)


def fit_promise(
    held_out: Outcomes,
    classes: Sequence[str],
    policy: Policy,
    evidence: Evidence = "validation",
    passing: Array | None = None,
    least: float | None = None,
) -> Promise:
    """The threshold for held-out answers, of which only the `passing` ones can be given.

    Given a `least`, it is that wherever that passes the test.
    """
    labels, groups, correct = held_out.labels, held_out.groups, held_out.correct
    confidence = held_out.confidence.astype(np.float64)
    passing = np.ones(len(labels), bool) if passing is None else passing
    curve = Curve.of(confidence[passing], correct[passing], groups[passing])
    threshold = find_threshold(curve, policy.target_error, policy.assurance)
    if threshold is not None and least is not None:
        # Where every row passes, any lower threshold answers the same rows and passes too.
        threshold = least if threshold <= curve.levels[-1] else max(threshold, least)
    answered = passing & (confidence >= (np.inf if threshold is None else threshold))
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
        answer_for=policy.answer_for,
    )
    if threshold is None and policy.assurance is not None:
        missing = shortfall(curve, len(labels), policy.target_error, policy.assurance)
        return replace(promise, shortfall=missing)
    return promise


def _caveats(policy: Policy, evidence: Evidence, grouped: bool) -> tuple[str, ...]:
    if policy.assurance is None:
        return (UNTESTED,)
    return tuple(filter(None, [_CAVEATS.get(evidence), _GROUPED if grouped else None]))


def _weak_class_p(
    labels: Array, correct: Array, groups: Array, classes: Sequence[str], policy: Policy
) -> Array:
    """For each class, the chance of so many wrong answers in any class that met the target."""
    answered = np.bincount(labels, minlength=len(classes))
    wrong = np.bincount(labels[~correct], minlength=len(classes))
    p_values = np.ones(len(classes))
    for label in np.flatnonzero(wrong):
        units = running_units(groups[labels == label])[-1]
        wrong_units = units * wrong[label] / answered[label]
        p_values[label] = betainc(wrong_units, units - wrong_units + 1, policy.target_error)
    return p_values * len(classes)
