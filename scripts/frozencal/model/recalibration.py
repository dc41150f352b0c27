"""Refit a model's calibrator and rules to new rows or new class shares. Its head stays."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.optimize import minimize

from frozencal.arrays import Array
from frozencal.calibrators import (
    CALIBRATORS,
    baseline_calibrator,
    fit_calibrators,
    nll_and_residuals,
)
from frozencal.errors import InputError
from frozencal.features import FeatureSet
from frozencal.findings import Finding, warn
from frozencal.inputs import as_numbers, class_indices
from frozencal.model.cases import Cases, fit_cases, labelled_cases
from frozencal.model.change import PARTS, ChangeByFold
from frozencal.model.drift import FEWEST_TO_TELL
from frozencal.model.familiarity import (
    copies,
    final_features,
    reference_rows,
    rival_distance,
    unfamiliarity,
)
from frozencal.model.memory import after_learning, learnt_rows
from frozencal.model.promise import NOUNS, Evidence
from frozencal.model.rehearsal import as_familiar, calibrated_copies
from frozencal.model.rule_fitting import fit_rules
from frozencal.model.rules import HeldOut, Policy, Rules, ShareShift, probabilities_of
from frozencal.neighbours import unit_length

if TYPE_CHECKING:
    from frozencal.model.model import Model

_MOST_OLD_REFERENCE_ROWS = 8192  # so that repeated recalibration does not grow a model for good


def on_labelled(model: "Model", new: FeatureSet, policy: Policy, calibrator: str | None) -> "Model":
    """`calibrator` is a kind, "keep", or None for the model's own kind."""
    if model.rehearsed is not None and model.change(new.values[:1]) is None:
        raise InputError(
            "These features lack the middle ones, without which the model would stop holding back "
            "on changed images. Give the images, or all the columns of `model.encode`."
        )
    warn_of_reuse(model, new.values)
    model = after_learning(model, learnt_rows(new))
    images = f"{len(new.values):,} labelled images"
    if calibrator == "keep":
        return _noted(retest(model, new, policy), f"Threshold retested on {images}.")
    own = model.calibrator.kind if model.calibrator else baseline_calibrator()
    declared = CALIBRATORS[calibrator or own]
    if declared.needs_new_classes:
        raise InputError(
            f'The calibrator "{declared.kind}" learns nothing from labelled images. '
            f'Choose another, such as "{baseline_calibrator()}".'
        )
    return _noted(recalibrate(model, new, policy, declared.kind), f"Recalibrated on {images}.")


def _noted(model: "Model", change: str) -> "Model":
    """The stored scores go, since they were measured with the earlier calibrator and rules."""
    about = replace(model.about, scores={}, history=[*model.about.history, change])
    return replace(model, about=about, checksums=None, tested=None)


def recalibrate(model: "Model", new: FeatureSet, policy: Policy, calibrator_kind: str) -> "Model":
    """Fit a new calibrator, add the rows to the flag's reference, and refit the rules."""
    labels, groups = new.examples.labels, new.examples.groups
    logits = model.head_logits(new.values)
    fit = fit_calibrators([calibrator_kind], logits, labels, groups)[calibrator_kind]
    if fit.warning:
        warn(fit.warning, stacklevel=4)
    held_out, layout = HeldOut(fit.held_out, labels, groups), model.about.features
    refitted = replace(model, calibrator=fit.calibrator, shift=None)
    refitted.reference = refitted.reference_labels = None
    if policy.unfamiliar_rate is not None:
        reference, known, owners = _joined_reference(model, new)
        refitted.reference, refitted.reference_labels = reference, known
        scores, rival = unfamiliarity(new.values, reference, (groups, owners)), None
        if known is not None:
            rival = rival_distance(new.values, reference, known, (groups, owners))
        held_out = replace(held_out, unfamiliarity=scores, rival=rival)
    refitted.look = refitted.damage_axis = None
    if new.values.shape[1] >= layout.final_width + layout.middle_width:
        folds = groups % PARTS
        change = ChangeByFold.fit(new, folds)
        if model.damage_axis is not None:
            change = change.with_axes(dict.fromkeys(range(PARTS), model.damage_axis), new, folds)
        held_out = replace(held_out, change=change.of(new, folds))
        refitted.look, refitted.damage_axis = change.for_new_rows()
    refitted.pooling, refitted.rehearsed = None, as_familiar(model.rehearsed)
    if policy.answer_for == "group":
        held_out, refitted.pooling = fit_cases(held_out, new.examples)
    evidence: Evidence = "reused" if count_reused(model, new.values) else "calibration"
    return with_new_rules(refitted, held_out, policy, evidence)


def retest(model: "Model", new: FeatureSet, policy: Policy) -> "Model":
    """Refit the threshold and the sets alone, which makes the threshold's test exact."""
    logits = model.image_logits(new.values)
    judge = _without_copies(model, new)
    judge = judge if judge.reference is not None and len(judge.reference) else model
    scores, rival = judge.unfamiliarity(new.values), judge.rival(new.values)
    labels, groups, change = new.examples.labels, new.examples.groups, model.change(new.values)
    held_out = HeldOut(logits, labels, groups, scores, change, rival=rival)
    if pooling := model.pooling:
        cases, _ = labelled_cases(new.examples)
        held_out = pooling.rows(held_out, cases)
        # No further rule may apply to a tested case, or the test would not be exact.
        model = replace(
            model, pooling=replace(pooling, fewest_images=int(min(cases.sizes(logits))))
        )
    evidence: Evidence = "reused" if count_reused(model, new.values) else "fresh"
    return with_new_rules(model, held_out, policy, evidence, model.rules)


def with_new_rules(
    model: "Model",
    held_out: HeldOut,
    policy: Policy,
    evidence: Evidence,
    kept: Rules | None = None,
    drawn: Array | None = None,
) -> "Model":
    logits = model.shift.apply(held_out.logits) if model.shift else held_out.logits
    rules = fit_rules(
        replace(held_out, logits=logits),
        model.classes,
        policy,
        evidence,
        rehearsed=calibrated_copies(model.rehearsed, model.calibrator, model.pooling, model.shift),
        unnoticed=model.rules.unnoticed_damage,
        kept=kept,
        drawn=drawn,
    )
    return replace(model, rules=rules, held_out=held_out.sample())


def count_reused(model: "Model", features: Array) -> int:
    """How many rows are in the flag's reference, and so were trained or calibrated on."""
    if model.reference is None:
        return 0
    return int(copies(features, model.reference).sum())


def _without_copies(model: "Model", new: FeatureSet) -> "Model":
    """A row's own copy in the reference would make it look more familiar than any new image."""
    if model.reference is None:
        return model
    others = ~copies(model.reference, unit_length(final_features(new)))
    labels = None if model.reference_labels is None else model.reference_labels[others]
    return replace(model, reference=model.reference[others], reference_labels=labels)


def _joined_reference(model: "Model", new: FeatureSet) -> tuple[Array, Array | None, Array]:
    """Earlier and new rows, their labels if all are known, and their groups among the new."""
    old, kept = _without_copies(model, new), reference_rows(new.examples.labels)
    rows, added = unit_length(final_features(new)[kept]), new.examples.take(kept)
    earlier = rows[:0] if old.reference is None else old.reference
    some, labels = slice(None, None, 1 + len(earlier) // _MOST_OLD_REFERENCE_ROWS), None
    if old.reference_labels is not None:
        labels = np.append(old.reference_labels[some], added.labels)
    owners = np.append(np.full(len(earlier[some]), -1), added.groups)
    return np.concatenate([earlier[some], rows]), labels, owners


# Adapt a model to classes that have become more or less common, without new labels.

_LEAST_SHARE = 1e-6  # keeps the offset of an absent class finite
_MOST_STEPS, _SETTLED = 1000, 1e-6


def estimate_shares(model: "Model", features: Array, cases: Cases | None = None) -> Array:
    """The class shares that best explain unlabelled rows, by expectation-maximisation."""
    unbiased = _without_class_bias(_held_out(model))
    logits = replace(model, shift=None).logits(features, cases)
    probabilities = probabilities_of(unbiased.apply(logits))
    likelihoods, shares = probabilities / unbiased.shares, np.array(unbiased.shares)
    for _ in range(_MOST_STEPS):
        before, shares = shares, shares * ((1 / (likelihoods @ shares)) @ likelihoods)
        shares /= shares.sum()
        if np.abs(shares - before).max() < _SETTLED:
            break
    return shares


def shift_shares(model: "Model", shares: Array, policy: Policy) -> "Model":
    """Add log(new / old) to the logits, and refit the rules on rows drawn to the new shares."""
    held_out = _held_out(model)
    unbiased = _without_class_bias(held_out)
    offsets = unbiased.offsets + np.log(shares.clip(_LEAST_SHARE) / unbiased.shares)
    shift = ShareShift(tuple(shares.tolist()), unbiased.scale, tuple(offsets.tolist()))
    drawn = _rows_in_shares(held_out.labels, shares, model)
    return with_new_rules(
        replace(model, shift=shift), held_out, policy, "reweighted", model.rules, drawn
    )


def _held_out(model: "Model") -> HeldOut:
    if model.held_out is None:
        raise InputError(
            "This model keeps no held-out predictions, which new class shares need. "
            "Export it again, or first recalibrate it with labelled images."
        )
    return model.held_out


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


def _rows_in_shares(labels: Array, shares: Array, model: "Model") -> Array:
    """The largest fixed draw of rows whose classes have these shares, to the nearest row."""
    counts = np.bincount(labels, minlength=len(shares))
    wanted = shares > 0
    room = (counts[wanted] + 0.5) / shares[wanted]
    shuffled = np.random.default_rng(0).permutation(len(labels))
    quotas = np.rint(room.min() * shares).astype(int)
    rows = np.concatenate([shuffled[labels[shuffled] == c][:n] for c, n in enumerate(quotas)])
    if not len(rows):
        scarce = model.classes[np.flatnonzero(wanted)[room.argmin()]]
        raise InputError(
            f'The model keeps too few held-out images of "{scarce}" for these class shares. '
            "Recalibrate it with labelled images instead."
        )
    return rows


def on_given_shares(model: "Model", given: Any, policy: Policy) -> "Model":
    shares = _checked_shares(given, model.classes)
    return _noted(shift_shares(model, shares, policy), "Adapted to given class shares.")


def on_estimated_shares(
    model: "Model", features: Array, cases: Cases | None, policy: Policy
) -> "Model":
    if not len(features):
        raise InputError("features has no rows.")
    count = len(cases.first if cases else features)
    counted = f"{count:,} {NOUNS[policy.answer_for]}s"
    if count < FEWEST_TO_TELL:
        raise InputError(
            f"Class shares cannot be estimated from {counted}. Give at least "
            f"{FEWEST_TO_TELL}, or the shares themselves."
        )
    if model.held_out and model.drift_from(model.drift_scores(features, cases)).drifted:
        raise InputError(
            "These images have drifted from those that the model was tested on, so their class "
            "shares cannot be estimated: that assumes that each class still looks the same. "
            "Label some of them, and recalibrate with those."
        )
    shifted = shift_shares(model, estimate_shares(model, features, cases), policy)
    return _noted(shifted, f"Adapted to class shares estimated from {counted}.")


def warn_of_reuse(model: "Model", features: Array) -> None:
    if reused := count_reused(model, features):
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
