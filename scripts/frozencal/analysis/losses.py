"""Compare models by their held-out NLL, on the same examples."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from frozencal.records.arrays import Array
from frozencal.records.recommendations import HeldOutLosses


def mean_by_example(ids: Sequence[str], groups: Array, losses: Array) -> HeldOutLosses:
    """Seeds may validate on the same example, which then counts once."""
    example_of, unique_ids = pd.factorize(np.asarray(ids, object))
    first_rows = np.unique(example_of, return_index=True)[1]
    means = np.bincount(example_of, losses) / np.bincount(example_of)
    return HeldOutLosses(unique_ids.tolist(), groups[first_rows], means)


def on_shared_examples(models: Sequence[HeldOutLosses]) -> tuple[Array, Array]:
    """Losses [models, examples] on the examples that all of them held out, and their groups."""
    first = models[0]
    if all(model.ids == first.ids for model in models):
        return np.array([model.losses for model in models]), first.groups
    rows = np.array([pd.Index(model.ids).get_indexer(first.ids) for model in models])
    shared = (rows >= 0).all(axis=0)
    losses = [model.losses[own[shared]] for model, own in zip(models, rows, strict=True)]
    return np.array(losses), first.groups[shared]


def is_clearly_lower(losses: Array, rival: Array, groups: Array, alpha: float) -> bool:
    """A one-sided paired t-test, in which the examples of a group may err together."""
    gains = rival - losses
    group_of = np.unique(groups, return_inverse=True)[1]
    residuals = np.bincount(group_of, gains - gains.mean())
    count = len(residuals)
    if count < 2:
        return False
    standard_error = np.sqrt(residuals @ residuals * count / (count - 1)) / len(gains)
    return bool(gains.mean() > stdtrit(count - 1, 1 - alpha) * standard_error)
