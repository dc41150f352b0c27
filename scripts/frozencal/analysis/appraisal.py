"""Scores, calibrators and a promise for one set of labelled logits."""

from collections.abc import Sequence

import numpy as np

from frozencal.analysis.choosing import default_unless_beaten, most_calibrator_weights
from frozencal.calibrators.cross_fitting import fit_calibrators
from frozencal.calibrators.registry import CALIBRATORS
from frozencal.decisions.recalibration import baseline_calibrator
from frozencal.decisions.rules import fit_rules
from frozencal.decisions.scorecard import Scorecard
from frozencal.findings import warn
from frozencal.metrics.answers import Answers
from frozencal.metrics.registry import score
from frozencal.records.arrays import Array
from frozencal.records.decisions import Policy
from frozencal.records.studies import AnalysisSettings


def appraise(
    logits: Array, labels: Array, groups: Array, classes: Sequence[str], policy: Policy, bins: int
) -> Scorecard:
    """The calibrator is chosen by the rule that chooses a study's model."""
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

    baseline, largest = baseline_calibrator(), most_calibrator_weights(groups)
    small = [k for k, fit in fits.items() if fit.calibrator and fit.calibrator.size <= largest]
    field = [kind for kind in kinds if kind == baseline or kind in small]
    field_losses, alpha = np.array([losses[kind] for kind in field]), AnalysisSettings().alpha
    chosen = fits[field[default_unless_beaten(field_losses, field.index(baseline), groups, alpha)]]
    if chosen.warning:
        warn(chosen.warning, stacklevel=3)
    rules = fit_rules(chosen.held_out, labels, groups, classes, policy, evidence="calibration")
    return Scorecard(
        scores=scores.pop(""),
        promise=rules.promise,
        calibrated=scores,
        calibrator=chosen.calibrator,
    )
