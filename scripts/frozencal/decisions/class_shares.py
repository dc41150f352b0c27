"""Adapt a classifier to classes that have become more or less common, without new labels."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from frozencal.calibrators.temperature import nll_and_residuals
from frozencal.decisions.classifier import Classifier
from frozencal.decisions.recalibration import limit_to_keep, with_new_rules
from frozencal.decisions.rules import probabilities_of
from frozencal.errors import InputError
from frozencal.records.arrays import Array
from frozencal.records.decisions import HeldOut, Policy, ShareShift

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
