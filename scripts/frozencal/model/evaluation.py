"""Scores, calibrators and a promise for predictions that a user already has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np

from frozencal import metrics as calibration_error
from frozencal.analysis.results import Scores
from frozencal.analysis.studies import AnalysisSettings
from frozencal.arrays import Array
from frozencal.calibrators import CALIBRATORS, Calibrator, best_temperature, fit_calibrators
from frozencal.errors import InputError
from frozencal.findings import warn
from frozencal.metrics import Answers, score
from frozencal.model.choosing import default_unless_beaten, most_calibrator_weights
from frozencal.model.inputs import (
    MASK,
    WIDEST_GAP,
    Kind,
    PredictionForm,
    as_numbers,
    class_indices,
    group_indices,
    prediction_table,
    require_logits,
    require_probabilities,
    require_table,
    warn_if_probabilities,
)
from frozencal.model.promise import Promise
from frozencal.model.recalibration import baseline_calibrator
from frozencal.model.rules import (
    Assessment,
    Policy,
    describe_assessment,
    fit_rules,
    probabilities_of,
)

# What an evaluation hands back to the user.


@dataclass(frozen=True, kw_only=True)
class Scorecard:
    """Print it for a summary in words. `scorecard["ece"]` is one of its `scores`."""

    scores: Scores  # every metric, of the probabilities as they were given
    promise: Promise
    # Of a model: how its decisions turned out.
    assessment: Assessment | None = None
    # Of bare predictions: each calibrator's cross-fitted scores, and the one to use.
    calibrated: Mapping[str, Scores] = field(default_factory=dict)
    calibrator: Calibrator | None = None
    form: PredictionForm | None = None

    def calibrate(self, predictions: Any) -> Array:
        """Calibrated probabilities [rows, classes], which the promise's threshold is for.

        `predictions` are of the kind that was evaluated: probabilities, or logits.
        """
        if self.calibrator is None or self.form is None:
            raise InputError("A model calibrates its own predictions. Use its predict_proba.")
        logits = self.form.logits(prediction_table(self.form.kind, predictions))
        return probabilities_of(self.calibrator.apply(logits))

    def __getitem__(self, metric: str) -> float | None:
        return self.scores[metric]

    def __str__(self) -> str:
        lines = [_summary(self.scores)]
        if self.assessment:
            lines.insert(0, describe_assessment(self.assessment, self.promise.target_error))
        if self.calibrator:
            kind = self.calibrator.kind
            lines.append(f'With the calibrator "{kind}": {_summary(self.calibrated[kind])}')
        return "\n".join([*lines, str(self.promise)])


def _summary(scores: Scores) -> str:
    return (
        "Accuracy {accuracy:.1%}, balanced accuracy {balanced_accuracy:.1%}, NLL {nll:.3f}. "
        "Confidence is off by {ece:.1%} on average (ECE), where sampling noise alone would give "
        "about {ece_floor:.1%}."
    ).format_map(scores)


# Scores, calibrators and a promise for one set of labelled logits.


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


# The functions for predictions that a user already has, with checks of all that they take.


def ece(probs: Any, labels: Any, bins: int = 15) -> float:
    """Top-label expected calibration error, as a fraction, over equal-width bins (low, high].

    `probs` [rows, classes] are probabilities, never logits. `labels` [rows] are class indices.
    Both may be arrays, tensors or lists.
    """
    _require_bins(bins)
    probs = as_numbers("probs", probs)
    require_table("probs", probs)
    labels = _indices(labels, "probs", probs)
    require_probabilities("probs", probs, "apply softmax first")
    return calibration_error.top_label_ece(
        probs.max(axis=1), probs.argmax(axis=1) == labels, int(bins)
    )


def fit_temperature(logits: Any, labels: Any) -> float:
    """The T in [0.001, 100] that minimises the NLL of `softmax(logits / T)`.

    `logits` [rows, classes] are always taken as logits: pass the log of probabilities. Warns if
    they look like probabilities, if T is at a bound, or if there is no error to fit it to.
    """
    logits = as_numbers("logits", logits)
    require_table("logits", logits)
    labels = _indices(labels, "logits", logits)
    require_logits(logits)
    _require_true_classes_unmasked(logits, labels)
    warn_if_probabilities(logits, "Pass their log")
    gaps = (logits - logits.max(axis=1, keepdims=True)).clip(-WIDEST_GAP)
    temperature, warning = best_temperature(gaps, labels)
    if warning:
        warn(warning, stacklevel=2)
    return temperature


def evaluate(
    labels: Any,
    *,
    probabilities: Any = None,
    logits: Any = None,
    groups: Any = None,
    classes: Sequence[object] | None = None,
    bins: int = 15,
    target_error: float = Policy.target_error,
    assurance: float | None = Policy.assurance,
) -> Scorecard:
    """Score predictions, try the calibrators on them, and find the threshold that they support.

    Give `probabilities` or `logits` [rows, classes]. Two classes may come as one column, that of
    the second. `labels` are column positions, or names from `classes`, which default to a data
    frame's headers.
    """
    if (probabilities is None) == (logits is None):
        raise InputError("Give either probabilities= or logits=.")
    _require_bins(bins)
    policy = Policy(target_error, assurance)
    kind: Kind = "probabilities" if logits is None else "logits"
    given = probabilities if logits is None else logits
    table = prediction_table(kind, given)
    names = _class_names(classes, getattr(given, "columns", ()), table.shape[1])
    indices = class_indices(labels, names, len(table), "Name the columns in order with classes=.")
    _require_true_classes_unmasked(table, indices)
    form, units = PredictionForm.of(kind, table), group_indices(groups, len(table))
    found = appraise(form.logits(table), indices, units, names, policy, int(bins))
    return replace(found, form=form)


def _require_bins(bins: object) -> None:
    if isinstance(bins, bool) or not isinstance(bins, Integral) or bins < 1:
        raise InputError(f"bins must be a whole number of at least 1, not {bins!r}.")


def _indices(given: Any, name: str, scores: Array) -> Array:
    labels, (rows, classes) = as_numbers("labels", given), scores.shape
    if labels.shape != (rows,):
        raise InputError(
            f"labels must have shape [{rows}], a class index for each row of {name}, "
            f"not {list(labels.shape)}."
        )
    valid = np.isin(labels, np.arange(classes))
    if not valid.all():
        raise InputError(
            f"labels must be whole numbers from 0 to {classes - 1}, "
            f"but row {valid.argmin()} has {labels[valid.argmin()]:g}."
        )
    return labels.astype(np.int64)


def _class_names(classes: Sequence[object] | None, headers: Any, columns: int) -> list[str]:
    if classes is None:
        classes = headers if len(headers) == columns else range(columns)
    names = [str(name) for name in classes]
    if len(names) != columns or len(set(names)) != columns:
        raise InputError(f"classes must give {columns} different names, one for each class.")
    return names


def _require_true_classes_unmasked(logits: Array, labels: Array) -> None:
    if (logits[np.arange(len(labels)), labels] <= MASK).any():
        raise InputError(
            "A true class has a logit of -infinity or is masked, so NLL is infinite at every "
            "temperature. Clip probabilities away from 0 before taking their log."
        )
