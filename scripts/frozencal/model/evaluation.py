"""Scores, calibrators and a promise for predictions that a user already has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np

from frozencal.analysis.results import Scores
from frozencal.analysis.studies import AnalysisSettings
from frozencal.arrays import Array
from frozencal.calibrators import (
    CALIBRATORS,
    Calibrator,
    baseline_calibrator,
    best_temperature,
    fit_calibrators,
)
from frozencal.errors import InputError, some
from frozencal.findings import Finding, warn
from frozencal.inputs import (
    MASK,
    Outputs,
    as_logits,
    as_numbers,
    checked_predictions,
    class_indices,
    group_indices,
    require_column_order,
)
from frozencal.metrics import Answers, score, top_label_ece
from frozencal.model.choosing import default_unless_beaten, most_calibrator_weights
from frozencal.model.promise import NOUNS, Promise, in_percent
from frozencal.model.rule_fitting import fit_rules
from frozencal.model.rules import (
    Assessment,
    HeldOut,
    Policy,
    describe_assessment,
    is_kept,
    probabilities_of,
    verdict,
)
from frozencal.relatives import families_of_predictions, joined


@dataclass(frozen=True, kw_only=True)
class OtherClasses:
    """Images of classes that a model lacks (an open set). Every answer on one is wrong."""

    classes: Sequence[str]
    alone: Assessment
    with_the_rest: Assessment
    hint: str = ""  # if the first of them may be a slip

    def __str__(self) -> str:
        names, noun = [f'"{name}"' for name in self.classes], NOUNS[self.alone.answer_for]
        words = (
            f"{self.alone.images:,} {noun}s are of classes that the model lacks: "
            f"{some([names[0] + self.hint, *names[1:]])}. It answered {self.alone.answered:,} of "
            f"them ({self.alone.share_answered:.1%})."
        )
        if self.alone.answered and self.with_the_rest.images > self.alone.images:
            words += f" With those, {self.with_the_rest.error:.1%} of its answers are wrong."
        return words


@dataclass(frozen=True, kw_only=True)
class Scorecard:
    """Print it for a summary in words. `scorecard["ece"]` is one of its `scores`."""

    scores: Scores  # every metric, of the probabilities as they were given
    promise: Promise
    # Of a model: how its decisions turned out. All but the last are on images of its own classes.
    assessment: Assessment | None = None
    domains: Mapping[str, Assessment] = field(default_factory=dict)
    other_classes: OtherClasses | None = None
    # Of bare predictions: each calibrator's cross-fitted scores, and the one to use.
    calibrated: Mapping[str, Scores] = field(default_factory=dict)
    calibrator: Calibrator | None = None
    outputs: Outputs | None = None
    classes: int = 0

    def calibrate(self, predictions: Any) -> Array:
        """Calibrated probabilities [rows, classes], which the promise's threshold is for.

        `predictions` are of the kind that was evaluated: probabilities, or logits.
        """
        if self.calibrator is None or self.outputs is None:
            raise InputError("A model calibrates its own predictions. Use its predict_proba.")
        table = checked_predictions(self.outputs, predictions, self.outputs)
        if table.shape[1] != self.classes:
            raise InputError(
                f"These {self.outputs} have {table.shape[1]} classes, "
                f"and the calibrator was fitted on {self.classes}."
            )
        return probabilities_of(self.calibrator.apply(as_logits(table, self.outputs)))

    def __getitem__(self, metric: str) -> float | None:
        return self.scores[metric]

    @property
    def misses(self) -> list[str]:
        """Each target that a model missed, in words. One domain of several must miss clearly."""
        target, own, others = self.promise.target_error, self.assessment, self.other_classes
        over, found = f"over {in_percent(target)} of its answers are wrong", []
        if others and not own:
            found.append("no image is of its own classes")
        if own and own.error is None:
            found.append("it answered nothing")
        if own and (own.error or 0) > target:
            found.append(over)
        elif others and (others.with_the_rest.error or 0) > target:
            found.append(f"{over}, counting the classes that it lacks")
        found += [f'{over} in the domain "{name}"' for name in self._domains_that("missed")]
        return found + [
            f'it caught under {in_percent(each.share)} of "{each.name}"'
            if each.images
            else f'no image is of "{each.name}", so its catch cannot be checked'
            for each in (own.catches if own else ())
            if each.asked and not (each.images and is_kept(each))
        ]

    def _domains_that(self, outcome: str) -> list[str]:
        target = self.promise.target_error
        return [name for name, each in self.domains.items() if verdict(each, target) == outcome]

    def _by_domain(self) -> list[str]:
        lines = []
        for outcome, words in _DOMAIN_VERDICTS.items():
            if names := self._domains_that(outcome):
                lines.append(words.format(", ".join(f'"{name}"' for name in names)))
        width = max(map(len, ["Domain", *self.domains]))
        counted = f"{'Domain':{width}}{NOUNS[self.promise.answer_for].title():>7}s"
        lines.append(f"{counted}  Accuracy  Answered  Wrong answers (95% interval)")
        for name, each in self.domains.items():
            line = f"{name:{width}}{each.images:8,}{each.accuracy:10.1%}{each.share_answered:10.1%}"
            if each.answered:
                line += f"  {each.error:.1%} ({each.error_low:.1%} to {each.error_high:.1%})"
            lines.append(line)
        return lines

    def __str__(self) -> str:
        lines = []
        if self.assessment:
            lines.append(describe_assessment(self.assessment, self.promise.target_error))
        if self.domains:
            lines += self._by_domain()
        if self.other_classes:
            lines.append(str(self.other_classes))
        if self.scores:
            lines.append(_summary(self.scores))
        if self.calibrator:
            kind = self.calibrator.kind
            lines.append(f'With the calibrator "{kind}": {_summary(self.calibrated[kind])}')
        return "\n".join([*lines, str(self.promise)])


_DOMAIN_VERDICTS = {
    "missed": "It misses the target in {}.",
    "probably_missed": "It is over the target in {}, though chance could explain that.",
}


def _summary(scores: Scores) -> str:
    return (
        "Accuracy {accuracy:.1%}, balanced accuracy {balanced_accuracy:.1%}, NLL {nll:.3f}. "
        "Confidence is off by {ece:.1%} on average (ECE), where sampling noise alone would give "
        "about {ece_floor:.1%}."
    ).format_map(scores)


def appraise(
    logits: Array, labels: Array, groups: Array, classes: Sequence[str], policy: Policy, bins: int
) -> Scorecard:
    """The calibrator is chosen by the rule that chooses a study's model."""
    absent = [classes[label] for label in np.setdiff1d(np.arange(len(classes)), labels)]
    if absent:
        warn(Finding("calibrated_without_classes", classes=absent), stacklevel=3)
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
    competing = [kind for kind in kinds if kind == baseline or (kind in small and not absent)]
    nll = np.array([losses[kind] for kind in competing])
    best = default_unless_beaten(nll, competing.index(baseline), groups, AnalysisSettings().alpha)
    chosen = fits[competing[best]]
    if chosen.warning:
        warn(chosen.warning, stacklevel=3)
    rules = fit_rules(HeldOut(chosen.held_out, labels, groups), classes, policy, "calibration")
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
    probs = checked_predictions("probs", probs, "probabilities", "their softmax")
    correct = probs.argmax(axis=1) == _indices(labels, "probs", probs)
    return top_label_ece(probs.max(axis=1), correct, int(bins))


def fit_temperature(logits: Any, labels: Any) -> float:
    """The T in [0.001, 100] that minimises the NLL of `softmax(logits / T)`.

    For probabilities, pass their log. Warns if T is at a bound, or validation has no error.
    """
    table = checked_predictions("logits", logits, "logits", "their log")
    labels = _indices(labels, "logits", table)
    _require_true_classes_unmasked(table, labels)
    temperature, warning = best_temperature(as_logits(table, "logits"), labels)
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
    find_relatives: bool = True,
) -> Scorecard:
    """Score predictions, try the calibrators on them, and find the threshold that they support.

    Give `probabilities` or `logits` [rows, classes]. Two classes may come as one column, that of
    the second. `labels` are column positions, or names from `classes`, which default to a data
    frame's headers. Rows that repeat each other count as one, unless `find_relatives` is false.
    """
    if (probabilities is None) == (logits is None):
        raise InputError("Give either probabilities= or logits=.")
    _require_bins(bins)
    policy = Policy(target_error, assurance)
    kind: Outputs = "probabilities" if logits is None else "logits"
    given = probabilities if logits is None else logits
    table = checked_predictions(kind, given, kind)
    names = _class_names(classes, getattr(given, "columns", ()), table.shape[1])
    fix = "Name the columns in order with classes=."
    indices = class_indices(labels, names, len(table), fix)
    units = group_indices(groups, len(table))
    _require_true_classes_unmasked(table, indices)
    require_column_order(table.argmax(axis=1), indices, names, fix)
    scores = as_logits(table, kind)
    if find_relatives:
        units, findings = joined(units, families_of_predictions(scores, indices))
        for finding in findings:
            warn(finding, stacklevel=2)
    found = appraise(scores, indices, units, names, policy, int(bins))
    return replace(found, outputs=kind, classes=len(names))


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
            "temperature. Give the probabilities, or clip them away from 0 before their log."
        )
