"""Scores, calibrators and a promise for one set of labelled logits."""

import warnings
from collections.abc import Sequence

from frozencal.analysis.losses import is_clearly_lower
from frozencal.calibrators.cross_fitting import fit_calibrators
from frozencal.calibrators.registry import CALIBRATORS
from frozencal.decisions.recalibration import baseline_calibrator
from frozencal.decisions.rules import fit_rules
from frozencal.decisions.scorecard import Scorecard
from frozencal.metrics.answers import Answers
from frozencal.metrics.registry import score
from frozencal.records.arrays import Array
from frozencal.records.decisions import Policy
from frozencal.records.studies import AnalysisSettings


def appraise(
    logits: Array, labels: Array, groups: Array, classes: Sequence[str], policy: Policy, bins: int
) -> Scorecard:
    """The baseline calibrator is chosen unless another has a clearly lower cross-fitted NLL."""
    kinds = [
        kind
        for kind, declared in CALIBRATORS.items()
        if len(classes) <= (declared.most_classes or len(classes))
        and not declared.needs_new_classes
    ]
    fits = fit_calibrators(kinds, logits, labels, groups)
    scores, losses = {}, {}
    for kind, fit in fits.items():
        answers = Answers(fit.held_out, labels, groups, bins)
        scores[kind], losses[kind] = score(answers), answers.nll

    baseline, alpha = baseline_calibrator(), AnalysisSettings().alpha / len(kinds)
    better = [k for k in kinds if is_clearly_lower(losses[k], losses[baseline], groups, alpha)]
    chosen = fits[min(better, key=lambda kind: losses[kind].mean(), default=baseline)]
    if chosen.warning:
        warnings.warn(chosen.warning, stacklevel=3)
    rules = fit_rules(chosen.held_out, labels, groups, classes, policy, evidence="calibration")
    return Scorecard(
        scores=scores.pop(""),
        promise=rules.promise,
        calibrated=scores,
        calibrator=chosen.calibrator,
    )
