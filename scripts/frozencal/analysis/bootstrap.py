"""The paired bootstrap over whole groups of examples, and the rule that names a winner."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from frozencal.analysis.results import Outcomes
from frozencal.arrays import Array
from frozencal.metrics import bin_of

_WEIGHTS_AT_ONCE = 4_000_000
_ZERO = 1e-6  # resamples are summed in float32


def pool(models: Sequence[Outcomes]) -> Outcomes:
    """Join outcomes end to end. Repeats of an example stay in one group."""
    names = [name for name, values in vars(models[0]).items() if values is not None]
    return Outcomes(**{n: np.concatenate([getattr(each, n) for each in models]) for n in names})


def resample(
    models: Sequence[Outcomes], metric: str, *, bins: int, resamples: int
) -> tuple[Array, Array]:
    """Return each model's score [models], and its score on the same resamples [models, resamples].

    `metric` is ece, accuracy, balanced_accuracy or loss. Each is a function of a few sums over
    examples, so all resamples of all models are one sparse product with the groups' multiplicities.
    """
    groups = np.unique(np.concatenate([model.groups for model in models]))
    classes = max(int(model.labels.max()) + 1 for model in models)
    strata = {"ece": bins, "balanced_accuracy": classes}.get(metric, 1)
    terms = [_terms(model, metric, groups, strata) for model in models]
    sums, counts = (sparse.vstack(part, format="csr") for part in zip(*terms, strict=True))

    def score(multiplicities: Array) -> Array:
        shape = len(models), -1, multiplicities.shape[1]
        total, count = (sums @ multiplicities).reshape(shape), (counts @ multiplicities)
        count = count.reshape(shape)
        if metric == "balanced_accuracy":
            return (total / count.clip(1)).sum(axis=1) / (count > 0).sum(axis=1).clip(1)
        return np.abs(total).sum(axis=1) / count.sum(axis=1).clip(1)

    rng = np.random.default_rng(0)
    step = max(1, _WEIGHTS_AT_ONCE // len(groups))
    draws = [
        score(_multiplicities(rng, len(groups), min(step, resamples - done)))
        for done in range(0, resamples, step)
    ]
    return score(np.ones((len(groups), 1)))[:, 0], np.hstack(draws).astype(np.float64)


def _terms(
    model: Outcomes, metric: str, groups: Array, strata: int
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Each group's share of the metric's sums [strata, groups], and of their denominators."""
    columns = np.searchsorted(groups, model.groups)
    single = np.zeros_like(columns)

    def matrix(values: Array, rows: Array, height: int) -> sparse.csr_array:
        entries = values.astype(np.float32), (rows, columns)
        return sparse.csr_array(entries, shape=(height, len(groups)))

    ones = np.ones(len(columns))
    if metric == "balanced_accuracy":
        return matrix(model.correct, model.labels, strata), matrix(ones, model.labels, strata)
    if metric == "ece":
        sums = matrix(model.correct - model.confidence, bin_of(model.confidence, strata), strata)
    else:
        sums = matrix(model.correct if metric == "accuracy" else np.asarray(model.loss), single, 1)
    return sums, matrix(ones, single, 1)


def _multiplicities(rng: np.random.Generator, groups: int, resamples: int) -> Array:
    """How often each group is drawn in each resample: [groups, resamples]."""
    counts = np.empty((resamples, groups), np.float32)
    for row in counts:
        row[:] = np.bincount(rng.integers(groups, size=groups), minlength=groups)
    return np.ascontiguousarray(counts.T)


def resample_seeds(draws: Array) -> Array:
    """Average [seeds, resamples] over seeds drawn with replacement, afresh in each resample."""
    drawn = np.random.default_rng(1).integers(len(draws), size=draws.shape)
    return np.take_along_axis(draws, drawn, axis=0).mean(axis=0)


def could_be_highest(scores: Array, draws: Array, alpha: float) -> list[bool]:
    """For each model, whether no rival leads it by more than the luckiest of so many would.

    Testing against the observed best alone would ignore that it was picked for its luck, and drop
    most of a large field of equals. This is Hsu's comparison with the best, by the bootstrap.
    """
    noise = draws - draws.mean(axis=1, keepdims=True)
    kept = []
    for score, own_noise in zip(scores, noise, strict=True):
        luck = noise - own_noise
        spread = luck.std(axis=1).clip(_ZERO)
        luckiest = np.quantile((luck / spread[:, None]).max(axis=0), 1 - alpha)
        kept.append(bool(((scores - score - _ZERO) / spread).max() <= luckiest))
    return kept


@dataclass(frozen=True)
class Interval:
    low: float
    high: float
    p: float

    @classmethod
    def around(cls, difference: float, draws: Array, alpha: float) -> "Interval":
        """A percentile interval, moved to be centred on the observed difference.

        Resampling adds noise, which raises a small ECE more than a large one. Left in, that shift
        would shrink every difference towards 0. Exact ties stay ties: when two models differ on
        one example, a third of the resamples miss it, and no shift may turn those into evidence.
        """
        centred = np.where(np.abs(draws) <= _ZERO, 0, draws - draws.mean() + difference)
        low, high = np.quantile(centred, [alpha / 2, 1 - alpha / 2])
        beyond_zero = min((centred <= _ZERO).sum(), (centred >= -_ZERO).sum())
        return cls(float(low), float(high), min(1.0, 2 * (int(beyond_zero) + 1) / (len(draws) + 1)))

    @property
    def excludes_zero(self) -> bool:
        return self.low > _ZERO or self.high < -_ZERO
