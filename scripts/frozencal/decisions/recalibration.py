"""Refit a classifier's calibrator and rules on newly labelled rows. Its head stays."""

from dataclasses import replace

import numpy as np

from frozencal.calibrators.cross_fitting import fit_calibrators
from frozencal.decisions.classifier import Classifier, kept_sample
from frozencal.decisions.familiarity import copies, reference_rows, unfamiliarity, unit_length
from frozencal.decisions.rules import fit_rules
from frozencal.findings import Finding
from frozencal.methods.declarations import built_in
from frozencal.records.arrays import Array
from frozencal.records.decisions import HeldOut, Policy
from frozencal.records.features import FeatureSet
from frozencal.records.promises import Evidence

_MOST_OLD_REFERENCE_ROWS = 8192  # so that repeated recalibration does not grow a model for good


def baseline_calibrator() -> str:
    """The kind to use unless there is a reason for another."""
    declared = built_in("calibrator")
    return next(kind for kind, each in declared.items() if each.method.role == "baseline")


def recalibrate(
    classifier: Classifier, new: FeatureSet, policy: Policy, calibrator_kind: str
) -> tuple[Classifier, Finding | None]:
    """Fit a new calibrator, add the rows to the flag's reference, and refit the rules.

    Also returns the calibrator's warning, if it has one.
    """
    labels, groups = new.examples.labels, new.examples.groups
    logits = classifier.head_logits(new.values)
    fit = fit_calibrators([calibrator_kind], logits, labels, groups)[calibrator_kind]
    reference = scores = None
    if policy.unfamiliar_rate is not None:
        kept = reference_rows(labels)
        reference, owners = unit_length(new.values[kept, : new.final_width]), groups[kept]
        if classifier.reference is not None:
            earlier = _without_copies(classifier.reference, new)
            earlier = earlier[:: 1 + len(earlier) // _MOST_OLD_REFERENCE_ROWS]
            reference = np.concatenate([earlier, reference])
            owners = np.concatenate([np.full(len(earlier), -1), owners])
        scores = unfamiliarity(new.values, reference, (groups, owners))
    refitted = replace(classifier, calibrator=fit.calibrator, reference=reference, shift=None)
    evidence: Evidence = "reused" if count_reused(classifier, new.values) else "calibration"
    held_out = HeldOut(fit.held_out, labels, groups, scores)
    return with_new_rules(refitted, held_out, policy, evidence), fit.warning


def retest(classifier: Classifier, new: FeatureSet, policy: Policy) -> Classifier:
    """Refit the threshold and the sets alone, which makes the threshold's test exact."""
    logits = replace(classifier, shift=None).logits(new.values)
    scores = None
    if classifier.reference is not None:
        others = _without_copies(classifier.reference, new)
        scores = unfamiliarity(new.values, others if len(others) else classifier.reference)
    held_out = HeldOut(logits, new.examples.labels, new.examples.groups, scores)
    evidence: Evidence = "reused" if count_reused(classifier, new.values) else "fresh"
    return with_new_rules(classifier, held_out, policy, evidence, limit_to_keep(classifier, policy))


def limit_to_keep(classifier: Classifier, policy: Policy) -> float | None:
    """The flag's limit, unless its rate changes.

    Refitted on rows that are unlike the reference, it would let unrelated images through too.
    """
    rules = classifier.rules
    is_same_rate = policy.unfamiliar_rate == rules.policy.unfamiliar_rate
    return rules.unfamiliar_above if is_same_rate else None


def with_new_rules(
    classifier: Classifier,
    held_out: HeldOut,
    policy: Policy,
    evidence: Evidence,
    kept_limit: float | None = None,
) -> Classifier:
    rules = fit_rules(
        classifier.shift.apply(held_out.logits) if classifier.shift else held_out.logits,
        held_out.labels,
        held_out.groups,
        classifier.classes,
        policy,
        evidence=evidence,
        unfamiliarity=held_out.unfamiliarity,
        kept_limit=kept_limit,
    )
    return replace(classifier, rules=rules, held_out=kept_sample(held_out))


def count_reused(classifier: Classifier, features: Array) -> int:
    """How many rows are in the flag's reference, and so were trained or calibrated on."""
    if classifier.reference is None:
        return 0
    return int(copies(features, classifier.reference).sum())


def _without_copies(reference: Array, new: FeatureSet) -> Array:
    """A row's own copy would make it look more familiar than any new image."""
    others: Array = reference[~copies(reference, unit_length(new.values[:, : new.final_width]))]
    return others
