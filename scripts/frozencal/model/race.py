"""Which backbones are worth encoding every image with, judged on growing samples."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy.special import log_softmax

from frozencal.arrays import Array
from frozencal.features import FeatureSet
from frozencal.findings import Finding
from frozencal.model.choosing import HeldOutLosses, is_clearly_lower, on_shared_examples

Losers = dict[str, Finding]  # by backbone, with why it lost

# A small sample flatters narrow features, so it is never a very small share of the images.
_FIRST_SHARE = 1 / 8
_LEAST_ROWS, _LEAST_ROWS_A_CLASS = 200, 2
_MOST_ROWS = 20_000
# A sample of nearly one class says little about telling classes apart.
_LEAST_ROWS_OF_OTHER_CLASSES = 50
_ALPHA = 0.025  # of each round
# More images can close a smaller gap in NLL, however sure the sample is of it.
_LEAST_GAP = 0.1


def sample_sizes(rows: int, classes: int) -> list[int]:
    """Each is twice the last. Beyond half of the `rows`, too little would be left to save."""
    most = min(rows // 2, _MOST_ROWS)
    sizes = [max(int(2 * most * _FIRST_SHARE), _LEAST_ROWS, _LEAST_ROWS_A_CLASS * classes)]
    while sizes[-1] <= most:
        sizes.append(2 * sizes[-1])
    return sizes[:-1]


def run_race(
    backbones: Sequence[str],
    sizes: Sequence[int],
    sample_of: Callable[[str, int], FeatureSet],
    losses_of: Callable[[FeatureSet], HeldOutLosses],
) -> Losers:
    """`sample_of` gives a backbone's features of so many images, the same ones for all."""
    losers: Losers = {}
    for size in sizes:
        if len(left := [name for name in backbones if name not in losers]) < 2:
            break
        samples = {name: sample_of(name, size) for name in left}
        if _can_be_judged(samples[left[0]]):
            losers |= clear_losers({name: losses_of(each) for name, each in samples.items()})
    return losers


def _can_be_judged(sample: FeatureSet) -> bool:
    counts = np.bincount(sample.examples.labels)
    is_varied = counts.sum() - counts.max() >= _LEAST_ROWS_OF_OTHER_CLASSES
    return bool(is_varied) and len(np.unique(sample.examples.folds)) > 1


def blend_losses(sample: FeatureSet, device: str = "cpu", memory_mb: float = 2000) -> HeldOutLosses:
    """The default head's out-of-fold losses. The dataset's folds keep related rows together."""
    from frozencal.devices import pick_device, repeatable
    from frozencal.probing.converged import blend
    from frozencal.probing.training import solve_cells

    examples = sample.examples
    folds = {fold: fold for fold in np.unique(examples.folds).tolist()}
    with repeatable(pick_device(device), False) as place:
        (cell,) = solve_cells(
            sample,
            sample,
            {blend: {}},
            variant="2L",  # reads all columns; the caller leaves out those that go unused
            folds_of_seeds=folds,
            device=place,
            memory_mb=memory_mb,
        )
    losses = np.full(len(examples.ids), np.nan)
    for head in cell.heads:
        is_held_out = examples.folds == head.run.fold
        rows = np.flatnonzero(is_held_out & np.isin(examples.labels, examples.labels[~is_held_out]))
        log_p = log_softmax(head.logits(sample.values[rows]), axis=1)
        losses[rows] = -log_p[np.arange(len(rows)), examples.labels[rows]]
    scored = np.flatnonzero(np.isfinite(losses))
    return HeldOutLosses(examples.take(scored).ids, examples.groups[scored], losses[scored])


def clear_losers(held_out: Mapping[str, HeldOutLosses]) -> Losers:
    """Those behind the leader by more than noise, and by too much to catch up."""
    names, (losses, groups) = list(held_out), on_shared_examples(list(held_out.values()))
    if not losses.size:
        return {}
    nll: Array = losses.mean(axis=1)
    leader, alpha = int(nll.argmin()), _ALPHA / (len(names) - 1)
    return {
        name: Finding(
            "lost_on_sample",
            backbone=name,
            nll=nll[index],
            leader=names[leader],
            leader_nll=nll[leader],
            images=len(groups),
        )
        for index, name in enumerate(names)
        if nll[leader] < (1 - _LEAST_GAP) * nll[index]
        and is_clearly_lower(losses[leader], losses[index], groups, alpha)
    }


def runners_up(trained: Sequence[tuple[str, HeldOutLosses]]) -> Losers:
    """All backbones but that of the lowest NLL. One may come with several studies."""
    if not trained:
        return {}
    shared = on_shared_examples([held_out for _, held_out in trained])[0]
    # Fewer seeds than folds can leave two studies without a common image.
    losses = list(shared) if shared.size else [held_out.losses for _, held_out in trained]
    best: dict[str, float] = {}
    for own, (name, _) in zip(losses, trained, strict=True):
        best[name] = min(best.get(name, np.inf), float(own.mean()))
    leader = min(sorted(best), key=best.__getitem__)
    return {
        name: Finding("runner_up", backbone=name, nll=nll, leader=leader, leader_nll=best[leader])
        for name, nll in best.items()
        if name != leader
    }
