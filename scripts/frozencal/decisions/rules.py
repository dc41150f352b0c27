"""Fit the rules on held-out logits, and apply them. Neither needs features."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import betainc, softmax

from frozencal.decisions.familiarity import fit_limit
from frozencal.decisions.label_sets import fit_set_floors
from frozencal.decisions.threshold import Curve, find_threshold, shortfall
from frozencal.decisions.units import running_units
from frozencal.records.arrays import Array
from frozencal.records.decisions import Decisions, Policy, Rules
from frozencal.records.promises import Evidence, Promise, WeakClass
from frozencal.records.results import Outcomes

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


def decide(rules: Rules, logits: Array, unfamiliarity: Array | None = None) -> Decisions:
    """Decisions for calibrated `logits`. Without `unfamiliarity`, nothing is flagged."""
    return decide_on_probabilities(rules, probabilities_of(logits), unfamiliarity)


def decide_on_probabilities(
    rules: Rules, probabilities: Array, unfamiliarity: Array | None = None
) -> Decisions:
    top = decide_on_confidence(rules.promise, probabilities.argmax(1), probabilities.max(1))
    if rules.set_floors is not None:
        top = replace(top, label_sets=probabilities >= rules.set_floors)
    if unfamiliarity is None or rules.unfamiliar_above is None:
        return top
    unfamiliar = unfamiliarity > rules.unfamiliar_above
    return replace(top, unfamiliar=unfamiliar, unfamiliarity=unfamiliarity)


def decide_on_confidence(promise: Promise, predicted: Array, confidence: Array) -> Decisions:
    """By the threshold alone."""
    unsure = ~_reaches(confidence, promise.threshold)
    unfamiliar, has_threshold = np.zeros(len(predicted), bool), promise.threshold is not None
    return Decisions(predicted, confidence, unsure, unfamiliar, has_threshold=has_threshold)


def probabilities_of(logits: Array) -> Array:
    probabilities: Array = softmax(np.asarray(logits, np.float64), axis=1)
    return probabilities


def fit_rules(
    logits: Array,
    labels: Array,
    groups: Array,
    classes: Sequence[str],
    policy: Policy,
    *,
    evidence: Evidence = "validation",
    unfamiliarity: Array | None = None,
    kept_limit: float | None = None,
) -> Rules:
    """Rules from the calibrated logits of held-out rows. The flag needs `unfamiliarity`.

    The threshold is tested on the rows that the flag lets through, so the promise holds for the
    two together. The flag's limit is fitted on these rows, unless there is a `kept_limit`.
    """
    probabilities = probabilities_of(logits)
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


def with_threshold(rules: Rules | None, threshold: float | None, target_error: float) -> Rules:
    """Rules with a threshold that was set by hand or by the first release. It promises nothing."""
    if rules is None:
        bare = Policy(target_error, assurance=None, set_coverage=None, unfamiliar_rate=None)
        return Rules(bare, _untested(threshold, target_error))
    if (threshold, target_error) == (rules.promise.threshold, rules.promise.target_error):
        return rules
    policy = replace(rules.policy, target_error=target_error)
    return replace(rules, policy=policy, promise=_untested(threshold, target_error))


def _untested(threshold: float | None, target_error: float) -> Promise:
    return Promise(threshold=threshold, target_error=target_error, caveats=(_UNTESTED,))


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
