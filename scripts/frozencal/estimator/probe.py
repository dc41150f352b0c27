"""The scikit-learn classifier."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from pydantic import TypeAdapter, ValidationError
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from frozencal.config.fields import Number, SomeValues
from frozencal.errors import InputError
from frozencal.estimator.pools import make_pool
from frozencal.estimator.training import train_on_folds
from frozencal.findings import warn
from frozencal.records.arrays import Array
from frozencal.records.decisions import Policy
from frozencal.records.recipe import Conditioning, Grid, Recipe
from frozencal.serving.card import Card, FeatureLayout
from frozencal.serving.folder import write_model
from frozencal.serving.tables import decision_table
from frozencal.storage.files import PathLike


class CalibratedProbe(ClassifierMixin, BaseEstimator):
    """A calibrated linear classifier on frozen features, which knows when to abstain.

    `fit` cross-validates each method, chooses by held-out NLL, averages the folds' heads, and
    calibrates on the out-of-fold logits. docs/python.md has examples.

    Parameters
    ----------
    target_error, assurance : the error among answered rows, and the chance of staying under it.
    zero_shot : [classes, width] weights that turn a unit-length feature into zero-shot logits,
        in the order of `classes_`.
    random_state : deals the folds.
    cv : a number of folds, or a splitter that holds out each row once.
    methods : heads and objectives to compare; by default the converged heads.
    grids, conditioning : the values to try by method, and what Adam sees of the features.
    calibrators : those that may go on top.
    set_coverage, sets_per_class : the share of label sets that hold the true class.
    unfamiliar_rate : the share of ordinary rows that may be flagged as unfamiliar.
    device, memory_mb : where to train, and within how much memory beside the features.

    Attributes
    ----------
    classes_ : the labels, sorted.
    method_, reason_ : what was chosen, and why.
    candidates_ : a data frame of the candidates' out-of-fold scores.
    promise_ : the threshold, and what it rests on.
    warnings_ : anything that could change a conclusion.
    """

    def __init__(
        self,
        target_error: float = 0.05,
        assurance: float | None = 0.9,
        zero_shot: Any = None,
        random_state: Any = 0,
        *,
        cv: Any = 5,
        methods: Sequence[str] | None = None,
        grids: Mapping[str, Grid] | None = None,
        conditioning: Conditioning = "whiten",
        calibrators: Sequence[str] = ("ts",),
        set_coverage: float | None = 0.9,
        sets_per_class: bool = False,
        unfamiliar_rate: float | None = 0.02,
        device: str = "auto",
        memory_mb: float = 2000,
    ) -> None:
        self.target_error = target_error
        self.assurance = assurance
        self.zero_shot = zero_shot
        self.random_state = random_state
        self.cv = cv
        self.methods = methods
        self.grids = grids
        self.conditioning = conditioning
        self.calibrators = calibrators
        self.set_coverage = set_coverage
        self.sets_per_class = sets_per_class
        self.unfamiliar_rate = unfamiliar_rate
        self.device = device
        self.memory_mb = memory_mb

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Rows of one group, such as a patient, stay in one fold and count as one unit."""
        policy = Policy(
            self.target_error,
            self.assurance,
            self.set_coverage,
            self.sets_per_class,
            self.unfamiliar_rate,
        )
        values, y = validate_data(
            self, _on_host(X), _on_host(y), dtype=np.float32, order="C", ensure_min_samples=2
        )
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise InputError(f"y holds one class, {classes[0]}. A classifier needs two or more.")
        trained = train_on_folds(
            make_pool(values, labels, classes, _on_host(groups), self.cv, self._seed()),
            methods=None if self.methods is None else _names("methods", self.methods),
            grids=_checked_grids(self.grids or {}),
            recipe=Recipe(conditioning=self.conditioning),
            calibrators=_names("calibrators", self.calibrators) if self.calibrators else [],
            policy=policy,
            zero_shot=self._zero_shot_weights(len(classes)),
            device=self.device,
            memory_mb=self.memory_mb,
        )
        self.classes_, self.classifier_ = classes, trained.classifier
        self.method_, self.reason_ = trained.chosen.method, trained.reason
        self.promise_, self.warnings_ = trained.classifier.promise, list(map(str, trained.warnings))
        scores = {each.method: each.validation for each in trained.candidates}
        self.candidates_ = pd.DataFrame.from_dict(scores, orient="index").sort_values("nll")
        for finding in trained.warnings:
            warn(finding, stacklevel=2)
        return self

    def predict_proba(self, X: Any) -> Array:
        """Calibrated probabilities [rows, classes], in the order of `classes_`."""
        values = self._checked(X)
        probabilities: Array = softmax(self.classifier_.logits(values), axis=1)
        return probabilities

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row. `decide` also says when not to trust it."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        labels: Array = self.classes_[likeliest]
        return labels

    def decide(self, X: Any) -> pd.DataFrame:
        """For each row: label, confidence, abstain, unfamiliar, reason and label_set."""
        values = self._checked(X)
        return decision_table(self.classifier_.decide(values), self.classes_.tolist())

    def save(self, folder: PathLike, *, overwrite: bool = False) -> Path:
        """Write the folder that `load_model` opens. Its labels are text."""
        check_is_fitted(self)
        width, columns = self.n_features_in_, list(getattr(self, "feature_names_in_", []))
        card = Card(
            method=self.method_,
            reason=self.reason_,
            features=FeatureLayout(width=width, final_width=width, columns=columns),
            class_names=self.classifier_.classes,
            scores={"validation": self.candidates_.loc[self.method_].to_dict()},
        )
        return write_model(folder, self.classifier_, card, overwrite=overwrite)

    def _checked(self, features: Any) -> Array:
        check_is_fitted(self, "classifier_")
        values: Array = validate_data(self, _on_host(features), dtype=np.float32, reset=False)
        return values

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))

    def _zero_shot_weights(self, classes: int) -> Array | None:
        if self.zero_shot is None:
            return None
        weights: Array = check_array(
            _on_host(self.zero_shot), dtype=np.float32, input_name="zero_shot"
        )
        if weights.shape != (classes, self.n_features_in_):
            raise InputError(
                f"zero_shot must have shape [{classes}, {self.n_features_in_}], a row for each "
                f"class in sorted order, not {[*weights.shape]}."
            )
        return weights


def _on_host(values: Any) -> Any:
    """A tensor may be on a GPU, need a gradient, or have a type that NumPy lacks."""
    if not isinstance(values, torch.Tensor):
        return values
    values = values.detach().cpu()
    return (values.float() if values.is_floating_point() else values).numpy()


def _names(parameter: str, given: str | Sequence[str]) -> list[str]:
    names = [given] if isinstance(given, str) else list(given)
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"{parameter} must list one or more names, as text.")
    return names


def _checked_grids(grids: Mapping[str, Any]) -> dict[str, Grid]:
    """As in a config, a single value needs no list."""
    try:
        return dict(TypeAdapter(dict[str, dict[str, SomeValues[Number]]]).validate_python(grids))
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(
            f'grids: {place} needs numbers, as in {{"lda": {{"shrinkage": [0.1, 1]}}}}.'
        ) from error
