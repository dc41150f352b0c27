"""A user's arrays as a pool of examples, dealt into folds."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import check_cv

from frozencal.data.splits import make_folds
from frozencal.errors import InputError
from frozencal.records.arrays import Array
from frozencal.records.features import Examples, FeatureSet


def make_pool(
    values: Array, labels: Array, classes: Array, groups: Any, cv: Any, seed: int
) -> FeatureSet:
    """`labels` index `classes`. `cv` is a number of folds, or a scikit-learn splitter."""
    ids = [str(row) for row in range(len(labels))]
    group_of = np.arange(len(labels)) if groups is None else _numbered(groups, len(labels))
    if isinstance(cv, Integral):
        folds = _dealt(ids, values, labels, group_of, int(cv), seed)
    else:
        folds = _from_splitter(check_cv(cv).split(values, labels, groups), group_of)
    examples = Examples(ids, labels, group_of, folds, [str(name) for name in classes])
    return FeatureSet(values, values.shape[1], examples)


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
            "Cross-validation needs at least two groups of rows that differ. Check X and groups."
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
