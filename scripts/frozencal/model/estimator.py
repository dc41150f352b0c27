"""The scikit-learn classifier. It calls the same functions as the workflow's stages."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self, get_args

import numpy as np
import pandas as pd
from pydantic import TypeAdapter, ValidationError
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import check_cv
from sklearn.utils import check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from frozencal.analysis.predictions import SetUse, in_memory, predict
from frozencal.analysis.results import Candidate
from frozencal.analysis.scoring import score_study
from frozencal.analysis.studies import AnalysisSettings, Study
from frozencal.arrays import Array
from frozencal.calibrators import CALIBRATORS
from frozencal.config.loading import preset
from frozencal.config.schema import Number, SomeValues
from frozencal.data.splits import make_folds
from frozencal.errors import InputError, did_you_mean
from frozencal.features import Examples, FeatureSet
from frozencal.files import PathLike
from frozencal.findings import warn
from frozencal.inputs import class_indices, on_host
from frozencal.model.building import build_model
from frozencal.model.cases import as_cases
from frozencal.model.choosing import contenders, held_out_losses
from frozencal.model.drift import Drift
from frozencal.model.model import Model
from frozencal.model.promise import AnswerFor
from frozencal.model.rules import Policy
from frozencal.probing.recipe import USUAL_SEEDS, Conditioning, Grid, Recipe
from frozencal.probing.search import Solver
from frozencal.probing.training import find_method, train_probes
from frozencal.registry import Method, built_in_methods
from frozencal.relatives import find_families, joined

# A user's arrays as a pool of examples, dealt into folds.


def make_pool(
    values: Array,
    labels: Array,
    classes: Array,
    groups: Any,
    cv: Any,
    seed: int,
    find_relatives: bool = True,
) -> FeatureSet:
    """`labels` index `classes`. `cv` is a number of folds, or a scikit-learn splitter."""
    ids = [str(row) for row in range(len(labels))]
    group_of = np.arange(len(labels)) if groups is None else _numbered(groups, len(labels))
    units, findings = joined(
        group_of, find_families(values, labels) if find_relatives else group_of
    )
    if isinstance(cv, Integral):
        folds = _dealt(ids, values, labels, units, int(cv), seed)
    else:
        folds = _from_splitter(
            check_cv(cv, labels, classifier=True).split(values, labels, groups), group_of
        )
        folds = pd.Series(folds).groupby(units).transform("first").to_numpy()
    examples = Examples(ids, labels, units, folds, [str(name) for name in classes])
    return FeatureSet(values, values.shape[1], examples, warnings=findings)


def _numbered(groups: Any, rows: int) -> Array:
    groups = np.asarray(groups)
    if groups.shape != (rows,):
        raise InputError(
            f"groups must have shape [{rows}], one for each row, not {[*groups.shape]}."
        )
    numbers: Array = pd.factorize(groups)[0]
    if (numbers < 0).any():
        raise InputError(
            f"groups has no value in row {numbers.argmin()}. Give that row a group of its own."
        )
    return numbers


def _dealt(
    ids: list[str], values: Array, labels: Array, groups: Array, count: int, seed: int
) -> Array:
    """As the workflow deals them: by class, with each group and all equal rows in one fold."""
    if count < 2:
        raise InputError(f"cv must be at least 2 folds, not {count}.")
    contents = [str(hash(row.tobytes())) for row in values]
    rows = {"id": ids, "label": labels, "domain": "", "group": groups.astype(str), "hash": contents}
    folds = make_folds(pd.DataFrame(rows), count, seed)
    if len(np.unique(folds)) < 2:
        raise InputError(
            "Cross-validation needs at least two groups of rows that differ. Check X and groups, "
            "or set find_relatives=False if rows that are alike are independent."
        )
    return folds


def _from_splitter(splits: Any, groups: Array) -> Array:
    folds, times_held_out = np.zeros(len(groups), np.int64), np.zeros(len(groups), int)
    for fold, (training, held_out) in enumerate(splits):
        folds[held_out] = fold
        times_held_out[held_out] += 1
        if len(training) + len(held_out) != len(groups):
            times_held_out[:] = 0
    if (times_held_out != 1).any():
        raise InputError(
            "cv must hold out each row exactly once and train on all the others, as KFold does."
        )
    if pd.Series(folds).groupby(groups).nunique().max() > 1:
        raise InputError(
            "cv parts a group, which would leak. Give a number of folds, or GroupKFold."
        )
    return folds


# From a pool of features to a finished model, by the functions that the workflow's stages call.


def train_on_folds(
    pool: FeatureSet,
    *,
    methods: Sequence[str] | None,
    grids: Mapping[str, Grid],
    recipe: Recipe,
    calibrators: Sequence[str],
    policy: Policy,
    zero_shot: Array | None,
    device: str,
    memory_mb: float,
) -> tuple[Model, list[Candidate]]:
    """The model, and the candidates that competed.

    `methods` default to the converged heads, and `grids` to the workflow's.
    """
    known = built_in_methods("probing")
    if methods is None:
        methods = [name for name, method in known.items() if method.role == "converged"]
    found = {name: find_method(name) for name in methods}
    heads = [name for name, each in found.items() if isinstance(each, Solver)]
    known |= {name: Method(name, name, role="converged") for name in heads if name not in known}
    _require_known("conditioning", [recipe.conditioning], get_args(Conditioning))
    _require_known(
        "calibrator", calibrators, [k for k in CALIBRATORS if not CALIBRATORS[k].needs_new_classes]
    )
    _require_known("method", list(grids), methods)
    if zero_shot is not None and not any(known[name].mixes for name in heads):
        raise InputError("None of these methods uses zero_shot. Leave methods at its default.")
    study = Study(track="probing", dataset="", backbone="", folds=True, methods=known)
    settings = AnalysisSettings(calibrators=calibrators)
    folds = _folds_of_seeds(np.unique(pool.examples.folds).tolist())

    trained, selection = train_probes(
        pool,
        pool,
        methods=methods,
        folds_of_seeds=folds,
        grids=_with_default_grids(grids, [name for name in methods if name not in heads]),
        recipe=recipe,
        guard="none",  # an estimator always fits, and warns below if it learned nothing
        zero_shot=zero_shot,
        device=device,
        memory_mb=memory_mb,
    )
    if not trained.heads:
        raise InputError(" ".join(["No method has a result.", *map(str, selection.warnings)]))
    uses = [SetUse(eval_set="val", fold=fold, runs={"seed": seed}) for seed, fold in folds.items()]
    blocks = [in_memory(predict(trained, pool, use)) for use in uses]
    results = score_study(study, blocks, settings, trained.warnings)
    model = build_model(
        study, results, blocks, trained, lambda _: (pool, pool), policy, settings.alpha
    )
    model.about = replace(model.about, warnings=[*results.warnings, *model.about.warnings])
    return model, contenders(study, results, held_out_losses(study, results, blocks))


def _require_known(kind: str, names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known)
            raise InputError(f'There is no {kind} "{name}"{hint}. Choose from: {", ".join(known)}.')


def _folds_of_seeds(folds: Sequence[int]) -> dict[int, int]:
    """The workflow's default seeds take the first folds."""
    seeds = [*USUAL_SEEDS, *(max(USUAL_SEEDS) + 1 + step for step in range(len(folds)))]
    return dict(zip(seeds, folds, strict=False))


def _with_default_grids(grids: Mapping[str, Grid], swept: Sequence[str]) -> dict[str, Grid]:
    defaults = preset("defaults")["probing"]
    rates = {"lr": [float(rate) for rate in defaults["learning_rates"]]}
    filled = {
        name: rates | defaults["grids"].get(name, {}) | dict(grids.get(name, {})) for name in swept
    }
    return {**grids, **filled}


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
    catch : by class, the least share of its rows that is labelled so, or referred.
    answer_for : "image" for each row, or "group" for one answer for each of the `groups`.
    find_relatives : whether rows that are far closer than is usual count as one group.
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
        catch: Mapping[Any, float] | None = None,
        answer_for: AnswerFor = "image",
        find_relatives: bool = True,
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
        self.catch = catch
        self.answer_for = answer_for
        self.find_relatives = find_relatives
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
            self.catch or {},
            answer_for=self.answer_for,
        )
        values, y = validate_data(
            self, on_host(X), on_host(y), dtype=np.float32, order="C", ensure_min_samples=2
        )
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise InputError(f"y holds one class, {classes[0]}. A classifier needs two or more.")
        class_indices(
            list(policy.catch), list(map(str, classes)), len(policy.catch), "Correct `catch`."
        )
        pool = make_pool(
            values, labels, classes, on_host(groups), self.cv, self._seed(), self.find_relatives
        )
        if self.answer_for == "group":
            pool = replace(pool, examples=as_cases(pool.examples, groups))
        model, candidates = train_on_folds(
            replace(pool, columns=list(getattr(self, "feature_names_in_", []))),
            methods=None if self.methods is None else _names("methods", self.methods),
            grids=_checked_grids(self.grids or {}),
            recipe=Recipe(conditioning=self.conditioning),
            calibrators=_names("calibrators", self.calibrators) if self.calibrators else [],
            policy=policy,
            zero_shot=self._zero_shot_weights(len(classes)),
            device=self.device,
            memory_mb=self.memory_mb,
        )
        self.classes_, self.model_, self.promise_ = classes, model, model.promise
        self.method_, self.reason_ = model.about.method, model.about.reason
        scores = {each.method: each.validation for each in candidates}
        self.candidates_ = pd.DataFrame.from_dict(scores, orient="index").sort_values("nll")
        findings = [*pool.warnings, *model.about.warnings]
        if model.threshold is None:
            findings.append(model.promise.as_caution())
        findings += [each.as_caution() for each in model.promise.catches if each.needed]
        self.warnings_ = list(map(str, findings))
        for finding in findings:
            warn(finding, stacklevel=2)
        return self

    def predict_proba(self, X: Any, groups: Any = None) -> Array:
        """Calibrated probabilities of each row, or each group, in the order of `classes_`."""
        values = self._checked(X)
        return self.model_.predict_proba(features=values, groups=groups)

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row. `decide` also says when not to trust it."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        labels: Array = self.classes_[likeliest]
        return labels

    def decide(self, X: Any, groups: Any = None) -> pd.DataFrame:
        """For each row or group: label, confidence, abstain, unfamiliar, reason and label_set."""
        values = self._checked(X)
        cases = self.model_.cases(groups, len(values))
        table = self.model_.decisions(values, cases).table(self.classes_.tolist())
        return cases.before(table) if cases else table

    def drift(self, X: Any, groups: Any = None) -> Drift:
        """Whether these rows are like those that it was fitted on. It needs no labels."""
        values = self._checked(X)
        return self.model_.drift(features=values, groups=groups)

    def save(self, folder: PathLike, *, overwrite: bool = False) -> Path:
        """Write the folder that `load_model` opens. Its labels are text."""
        check_is_fitted(self)
        return self.model_.save(folder, overwrite=overwrite)

    def _checked(self, features: Any) -> Array:
        check_is_fitted(self, "model_")
        values: Array = validate_data(self, on_host(features), dtype=np.float32, reset=False)
        return values

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))

    def _zero_shot_weights(self, classes: int) -> Array | None:
        if self.zero_shot is None:
            return None
        weights: Array = check_array(
            on_host(self.zero_shot), dtype=np.float32, input_name="zero_shot"
        )
        if weights.shape != (classes, self.n_features_in_):
            raise InputError(
                f"zero_shot must have shape [{classes}, {self.n_features_in_}], a row for each "
                f"class in sorted order, not {[*weights.shape]}."
            )
        return weights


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
