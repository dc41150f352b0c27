"""Refit a model's calibrator and rules to new rows or new class shares. Its head stays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize

from frozencal.arrays import Array
from frozencal.calibrators import CALIBRATORS, fit_calibrators, nll_and_residuals
from frozencal.errors import InputError
from frozencal.features import FeatureSet
from frozencal.findings import Finding, warn
from frozencal.model.classifier import Classifier, kept_sample
from frozencal.model.familiarity import copies, reference_rows, unfamiliarity, unit_length
from frozencal.model.inputs import as_numbers, class_indices
from frozencal.model.promise import Evidence
from frozencal.model.rules import HeldOut, Policy, ShareShift, fit_rules, probabilities_of
from frozencal.registry import built_in

# Refit a classifier's calibrator and rules on newly labelled rows. Its head stays.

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


# Adapt a classifier to classes that have become more or less common, without new labels.

_LEAST_SHARE = 1e-6  # keeps the offset of an absent class finite
_MOST_STEPS, _SETTLED = 1000, 1e-6


def estimate_shares(classifier: Classifier, features: Array) -> Array:
    """The class shares that best explain unlabelled rows, by expectation-maximisation."""
    unbiased = _without_class_bias(_held_out(classifier))
    probabilities = probabilities_of(
        unbiased.apply(replace(classifier, shift=None).logits(features))
    )
    likelihoods, shares = probabilities / unbiased.shares, np.array(unbiased.shares)
    for _ in range(_MOST_STEPS):
        before, shares = shares, shares * ((1 / (likelihoods @ shares)) @ likelihoods)
        shares /= shares.sum()
        if np.abs(shares - before).max() < _SETTLED:
            break
    return shares


def shift_shares(classifier: Classifier, shares: Array, policy: Policy) -> Classifier:
    """Add log(new / old) to the logits, and refit the rules on rows drawn to the new shares."""
    held_out = _held_out(classifier)
    unbiased = _without_class_bias(held_out)
    offsets = unbiased.offsets + np.log(shares.clip(_LEAST_SHARE) / unbiased.shares)
    shift = ShareShift(tuple(shares.tolist()), unbiased.scale, tuple(offsets.tolist()))
    drawn = held_out.take(_rows_in_shares(held_out.labels, shares, classifier))
    limit = limit_to_keep(classifier, policy)
    shifted = with_new_rules(replace(classifier, shift=shift), drawn, policy, "reweighted", limit)
    return replace(shifted, held_out=held_out)


def _held_out(classifier: Classifier) -> HeldOut:
    if classifier.held_out is None:
        raise InputError(
            "This model keeps no held-out predictions, which new class shares need. "
            "Export it again, or first recalibrate it with labelled images."
        )
    return classifier.held_out


def _without_class_bias(held_out: HeldOut) -> ShareShift:
    """A scale and an offset a class, after which mean probabilities match the classes' shares.

    A temperature alone leaves a bias by class, which would pass for a change in the shares.
    """
    logits = held_out.logits.astype(np.float64)
    logits -= logits.mean(axis=1, keepdims=True)

    def loss_and_gradient(change: Array) -> tuple[float, Array]:
        nll, residuals = nll_and_residuals(logits * (1 + change[0]) + change[1:], held_out.labels)
        gradient = np.append((residuals * logits).sum(), residuals.sum(axis=0))
        # A weak prior keeps rows without an error, or without some class, from running off.
        return nll + float(change @ change) / 2, gradient + change

    start = np.zeros(1 + logits.shape[1])
    change = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B").x
    shares = probabilities_of(logits * (1 + change[0]) + change[1:]).mean(0).clip(_LEAST_SHARE)
    return ShareShift(tuple(shares.tolist()), float(1 + change[0]), tuple(change[1:].tolist()))


def _rows_in_shares(labels: Array, shares: Array, classifier: Classifier) -> Array:
    """The largest fixed draw of rows whose classes have these shares, to the nearest row."""
    counts = np.bincount(labels, minlength=len(shares))
    wanted = shares > 0
    room = (counts[wanted] + 0.5) / shares[wanted]
    shuffled = np.random.default_rng(0).permutation(len(labels))
    quotas = np.rint(room.min() * shares).astype(int)
    rows = np.concatenate([shuffled[labels[shuffled] == c][:n] for c, n in enumerate(quotas)])
    if not len(rows):
        scarce = classifier.classes[np.flatnonzero(wanted)[room.argmin()]]
        raise InputError(
            f'The model keeps too few held-out images of "{scarce}" for these class shares. '
            "Recalibrate it with labelled images instead."
        )
    return rows


# Which kind of recalibration a user's arguments ask for, and what it does to the card.


@dataclass(frozen=True)
class Refit:
    classifier: Classifier
    note: str  # for the card's history


def split_options(
    classifier: Classifier, options: Mapping[str, Any]
) -> tuple[Policy, dict[str, Any]]:
    """The model's policy with the user's changes, and the options that are left."""
    # A model of the first release was never asked for more than a target, and now gets it all.
    is_first_release = classifier.held_out is None
    policy = (
        Policy(classifier.promise.target_error) if is_first_release else classifier.rules.policy
    )
    names = {each.name for each in fields(Policy)}
    changes = {name: value for name, value in options.items() if name in names}
    return replace(policy, **changes), {n: v for n, v in options.items() if n not in names}


def on_labelled(
    classifier: Classifier, new: FeatureSet, policy: Policy, calibrator: str | None
) -> Refit:
    """`calibrator` is a kind, "keep", or None for the model's own kind."""
    warn_of_reuse(classifier, new.values)
    images = f"{len(new.values):,} labelled images"
    if calibrator == "keep":
        return Refit(retest(classifier, new, policy), f"Threshold retested on {images}.")
    own = classifier.calibrator.kind if classifier.calibrator else baseline_calibrator()
    declared = CALIBRATORS[calibrator or own]
    if declared.needs_new_classes:
        raise InputError(
            f'The calibrator "{declared.kind}" learns nothing from labelled images. '
            f'Choose another, such as "{baseline_calibrator()}".'
        )
    refitted, warning = recalibrate(classifier, new, policy, declared.kind)
    if warning:
        warn(warning, stacklevel=3)
    return Refit(refitted, f"Recalibrated on {images}.")


def on_given_shares(classifier: Classifier, given: Any, policy: Policy) -> Refit:
    shares = _checked_shares(given, classifier.classes)
    return Refit(shift_shares(classifier, shares, policy), "Adapted to given class shares.")


def on_estimated_shares(classifier: Classifier, features: Array, policy: Policy) -> Refit:
    if not len(features):
        raise InputError("features has no rows.")
    shifted = shift_shares(classifier, estimate_shares(classifier, features), policy)
    return Refit(shifted, f"Adapted to class shares estimated from {len(features):,} images.")


def warn_of_reuse(classifier: Classifier, features: Array) -> None:
    if reused := count_reused(classifier, features):
        warn(Finding("rows_reused", reused=reused, rows=len(features)), stacklevel=3)


def _checked_shares(given: Any, classes: Sequence[str]) -> Array:
    """From shares or counts, by class name or in the order of the classes."""
    if hasattr(given, "items"):
        named = dict(given.items())
        positions = class_indices(list(named), classes, len(named))
        if missing := [name for index, name in enumerate(classes) if index not in positions]:
            raise InputError(f'class_shares lacks "{missing[0]}". Give every class, even with 0.')
        given = as_numbers("class_shares", list(named.values()))[np.argsort(positions)]
    shares = as_numbers("class_shares", given)
    is_valid = shares.shape == (len(classes),) and (shares >= 0).all() and 0 < shares.sum() < np.inf
    if not is_valid:
        raise InputError(
            f"class_shares must give each of the {len(classes)} classes a share or a count of 0 or "
            'more, or be "estimate".'
        )
    return shares / shares.sum()
