"""One answer for a case: a patient, listing or burst of any number of images.

Cases are the user's groups. The units of the statistics may be larger, since relatives join groups.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import log_softmax

from frozencal.arrays import Array
from frozencal.data.source import Entry, Problems
from frozencal.errors import InputError, some
from frozencal.features import Examples
from frozencal.inputs import group_indices, on_host
from frozencal.model.rules import REASONS, Decisions, HeldOut, Rules

SAME_IMAGE = 1e-4  # two images whose logits spread this alike count as one
_RARE_SIZES = 0.1  # the share of cases at either end that is too small to vouch for its size
_FITTED_LOGITS = 500_000
_LEAST_OVERLAP = 1e-3


# Which images belong together.


@dataclass(frozen=True)
class Cases:
    """In the order of their first rows."""

    of_row: Array  # [rows] each one's case
    names: Sequence[Any] = ()

    @classmethod
    def named(cls, groups: Any, rows: int) -> "Cases":
        """A row whose group is "" is a case of its own."""
        cases = cls(pd.factorize(group_indices(groups, rows))[0])
        return replace(cases, names=[*np.asarray(on_host(groups), object).ravel()[cases.first]])

    @cached_property
    def first(self) -> Array:
        return np.unique(self.of_row, return_index=True)[1]

    @cached_property
    def images(self) -> Array:
        return np.bincount(self.of_row)

    def mean(self, values: Array) -> Array:
        rows = len(self.of_row)
        shares = 1 / self.images[self.of_row], (self.of_row, np.arange(rows))
        means: Array = csr_array(shares, shape=(len(self.images), rows)) @ values
        return means

    def sizes(self, logits: Array) -> Array:
        """How many different images each case has. A copy adds no evidence."""
        spreads = logits.std(axis=1, dtype=np.float64)
        order = np.lexsort((spreads, self.of_row))
        cases = self.of_row[order]
        is_new = np.diff(spreads[order], prepend=0) > SAME_IMAGE
        return np.bincount(cases[is_new | (np.diff(cases, prepend=-1) > 0)])

    def before(self, answers: pd.DataFrame) -> pd.DataFrame:
        """A table of answers, led by each case's name and its number of images."""
        named = pd.DataFrame({"group": list(self.names), "images": self.images})
        return pd.concat([named, answers], axis=1)


def groups_by_pattern(files: Sequence[Path], root: Path | None, pattern: str) -> list[str]:
    """Each file's group, as a dataset takes it from the name or from the path within `root`."""
    from frozencal.data.reading import grouped_by_pattern  # the readers are slow to import

    paths = [(file.relative_to(root) if root else file).as_posix() for file in files]
    problems = Problems(str(root or "The list of images"))
    entries = grouped_by_pattern([Entry(path, "", "") for path in paths], pattern, problems)
    problems.stop_if_any()
    return [entry.group for entry in entries]


def require_groups(has_groups: bool) -> None:
    if not has_groups:
        raise InputError(
            "With answer_for: group the model gives one answer for each group, and these images "
            "have no groups. Say which belong together: with `group_pattern` (--group-pattern), "
            "a `group` column in a label table, or groups= in Python."
        )


def require_cases(groups: Sequence[str], labels: Iterable[str]) -> None:
    """Stop unless there are groups, each of one label."""
    require_groups(any(groups))
    found: dict[str, set[str]] = {}
    for group, label in zip(groups, labels, strict=True):
        found.setdefault(group, set()).add(label)
    mixed = [
        f'"{group}" ({some(sorted(own))})' for group, own in found.items() if group and len(own) > 1
    ]
    if mixed:
        raise InputError(
            f"With answer_for: group each group must have one label, and these have several: "
            f"{some(mixed)}. Correct their labels, give each case a group of its own, or set "
            "answer_for: image."
        )


def as_cases(examples: Examples, groups: Any) -> Examples:
    """Labelled rows with the groups that a user gave as their cases, once those are checked."""
    require_groups(groups is not None)
    cases = Cases.named(groups, len(examples.ids))
    names = [str(cases.names[case]) for case in cases.of_row]
    require_cases(names, (examples.classes[label] for label in examples.labels))
    return replace(examples, cases=names)


def labelled_cases(examples: Examples) -> tuple[Cases, Examples]:
    """The cases, and one example for each under its name. Rows without a group are alone."""
    rows = len(examples.ids)
    if any(examples.cases):
        require_cases(examples.cases, (examples.classes[label] for label in examples.labels))
    cases = Cases.named(examples.cases or [""] * rows, rows)
    firsts = examples.take(cases.first)
    ids = [name or image for name, image in zip(cases.names, firsts.ids, strict=True)]
    return cases, replace(firsts, ids=ids)


# From the calibrated logits of a case's images to its own.


@dataclass(frozen=True, kw_only=True)
class Pooling:
    """The mean of the images' evidence, times the number of independent images that they are worth.

    One image is worth one, so it keeps its own calibration.
    """

    overlap: float  # 0 if the images of a case err independently, and 1 if they all say the same
    fewest_images: int  # smaller cases were hardly tested
    most_images: int  # more do not make the model surer
    prior: tuple[float, ...]  # what each image's logits owe to the class shares, to count it once
    offsets: tuple[float, ...]  # from the classes' shares of the images to those of the cases
    shares: tuple[float, ...]  # of the cases

    def is_valid_for(self, classes: int) -> bool:
        by_class = self.prior, self.offsets, self.shares
        fits = all(len(each) == classes and np.isfinite(each).all() for each in by_class)
        return fits and 0 <= self.overlap <= 1 <= self.most_images

    def apply(self, mean_logits: Any, sizes: Any, xp: Any = np) -> Any:
        """With torch as `xp`, ONNX can trace this."""
        counted, prior = xp.clip(sizes, 1, self.most_images)[:, None], xp.asarray(self.prior)
        worth = counted / (1 + (counted - 1) * self.overlap)  # Kish's effective sample size
        return worth * (mean_logits - prior) + prior + xp.asarray(self.offsets)

    def logits(self, image_logits: Array, cases: Cases) -> Array:
        pooled: Array = self.apply(cases.mean(image_logits), cases.sizes(image_logits))
        return pooled

    def rows(self, images: HeldOut, cases: Cases) -> HeldOut:
        """One row a case. Its distances are the means of its images'."""
        distances = {
            name: cases.mean(each)
            for name, each in vars(images).items()
            if each is not None and each.dtype.kind == "f" and name != "logits"
        }
        pooled = self.logits(images.logits, cases)
        return replace(images.take(cases.first), logits=pooled, **distances)


def fit_pooling(logits: Array, labels: Array, cases: Cases) -> Pooling:
    """Minimise the NLL of held-out cases and of their parts, so that it holds at every size."""
    classes, sizes = logits.shape[1], cases.sizes(logits)
    images = np.bincount(labels, minlength=classes) + cases.images.mean()
    counts = np.bincount(labels[cases.first], minlength=classes) + 1
    log_shares = np.log(images / images.sum())
    start = Pooling(
        overlap=1.0,
        fewest_images=int(np.quantile(sizes, _RARE_SIZES, method="lower")),
        most_images=int(np.quantile(sizes, 1 - _RARE_SIZES, method="higher")),
        prior=tuple(log_shares.tolist()),
        offsets=tuple((np.log(counts / counts.sum()) - log_shares).tolist()),
        shares=tuple((counts / counts.sum()).tolist()),
    )
    if start.most_images == 1:
        return start
    means, part_sizes, truth, weights = _parts(logits, labels, cases, start.most_images)

    def tried(overlap: float, prior_weight: float) -> Pooling:
        prior = tuple((prior_weight * log_shares).tolist())
        return replace(start, overlap=float(overlap), prior=prior)

    def loss(values: Array) -> float:
        pooled = log_softmax(tried(*values).apply(means, part_sizes), axis=1)
        # Without errors to learn from, the last term takes the images to say the same.
        return float(-weights @ pooled[np.arange(len(truth)), truth] - np.log(values[0]))

    return tried(*minimize(loss, [0.5, 1.0], bounds=[(_LEAST_OVERLAP, 1), (0, 1)]).x)


def _parts(logits: Array, labels: Array, cases: Cases, most: int) -> list[Array]:
    """Cases cut into parts of 2, 4, ... images: their mean logits, sizes, labels and weights.

    A case weighs 1 in all. Of very many cases, a fixed draw is taken.
    """
    random = np.random.default_rng(0)
    drawn = random.permutation(len(cases.first)) < len(cases.first) * _FITTED_LOGITS / logits.size
    rows = random.permutation(np.flatnonzero(drawn[cases.of_row]))
    logits, labels, case_of = logits[rows], labels[rows], cases.of_row[rows]
    place = pd.Series(case_of).groupby(case_of).cumcount().to_numpy()
    lengths, found = 2 ** np.arange(1, (most - 1).bit_length() + 1), []
    for length in lengths:
        parts = Cases(pd.factorize(case_of * len(rows) + place // length)[0])
        weights = parts.images / cases.images[case_of[parts.first]] / len(lengths)
        found.append((parts.mean(logits), parts.sizes(logits), labels[parts.first], weights))
    return [np.concatenate(each) for each in zip(*found, strict=True)]


def fit_cases(images: HeldOut, examples: Examples) -> tuple[HeldOut, Pooling]:
    """Held-out images as one row a case, and the pooling that was fitted to make them so."""
    require_groups(any(examples.cases))
    cases, _ = labelled_cases(examples)
    pooling = fit_pooling(images.logits, images.labels, cases)
    return pooling.rows(images, cases), pooling


# Cases with fewer images than those that the rules were tested on.


def held_back_if_small(
    decisions: Decisions,
    probabilities: Any,
    is_small: Any,
    rules: Rules,
    shares: Sequence[float],
    xp: Any = np,
) -> Decisions:
    """For small cases, add rules that meet the targets by calibration alone.

    Calibrated, at most a part `a` of a class has a probability under `a` times the class's share.
    """
    is_other = decisions.predicted[:, None] != xp.arange(len(shares))
    caught = {each.label: each.share for each in rules.promise.catches}
    floors = [(1 - caught[k]) * share if k in caught else 1.0 for k, share in enumerate(shares)]
    is_unsure = decisions.confidence < 1 - rules.promise.target_error
    is_unsure = is_unsure | xp.any((probabilities >= xp.asarray(floors)) & is_other, 1)
    is_held_back = is_small & is_unsure & ~decisions.abstain
    reason = xp.where(is_held_back, REASONS.index("few images"), decisions.reason)
    sets = decisions.label_set
    if sets is not None and (coverage := rules.policy.set_coverage):
        possible = probabilities >= (1 - coverage) * xp.asarray(shares)
        sets = sets | (possible & is_small[:, None])
    return replace(decisions, abstain=reason > 0, reason=reason, label_set=sets)
