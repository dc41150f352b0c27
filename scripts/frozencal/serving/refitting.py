"""Which kind of recalibration a user's arguments ask for, and what it does to the card."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from frozencal.calibrators.registry import CALIBRATORS
from frozencal.decisions.class_shares import estimate_shares, shift_shares
from frozencal.decisions.classifier import Classifier
from frozencal.decisions.given import as_numbers, class_indices
from frozencal.decisions.recalibration import baseline_calibrator, count_reused, recalibrate, retest
from frozencal.errors import InputError
from frozencal.findings import Finding, warn
from frozencal.records.arrays import Array
from frozencal.records.decisions import Policy
from frozencal.records.features import FeatureSet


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
