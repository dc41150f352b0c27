"""What an evaluation hands back to the user."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from frozencal.calibrators.registry import Calibrator
from frozencal.decisions.given_predictions import PredictionForm, prediction_table
from frozencal.decisions.rules import probabilities_of
from frozencal.decisions.wording import describe_assessment
from frozencal.errors import InputError
from frozencal.records.arrays import Array
from frozencal.records.decisions import Assessment
from frozencal.records.promises import Promise
from frozencal.records.results import Scores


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
