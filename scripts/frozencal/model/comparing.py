"""Whether a new model is better than an old one, on images that neither learnt from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from frozencal.arrays import Array
from frozencal.errors import InputError
from frozencal.model.checking import Decided, Given, decide_on
from frozencal.model.memory import knows_its_images
from frozencal.model.model import Model, load_model
from frozencal.model.promise import NOUNS, in_percent
from frozencal.model.rules import verdict
from frozencal.relatives import merged

if TYPE_CHECKING:
    from frozencal.model.reader import Pictures

Side = Literal["old", "new"]
SIDES: tuple[Side, Side] = ("old", "new")
_OTHER: dict[Side, Side] = {"old": "new", "new": "old"}
# A model's accuracy varies with the draw of its training images. As measured on real features, the
# variance is this times the share on which two such models disagree, over the number of images.
_LUCK_OF_TRAINING = 0.15
_STANDARD_ERRORS = 1.75  # of that luck and the test's together, which 8% of equal pairs exceed


@dataclass(frozen=True)
class Change:
    """A share under each model, and a paired 95% interval for new minus old."""

    old: float | None  # None where there is nothing to take a share of
    new: float | None
    low: float | None = None
    high: float | None = None

    @property
    def higher(self) -> Side | None:
        """Beyond chance."""
        if self.low is None or self.high is None:
            return None
        return "new" if self.low > 0 else "old" if self.high < 0 else None

    def line(self, title: str) -> str:
        shares = "".join(f"{'-' if s is None else f'{s:.1%}':>8}" for s in (self.old, self.new))
        if self.old is None or self.new is None or self.low is None or self.high is None:
            return f"{title:14}{shares}"
        gain, low, high = (100 * each for each in (self.new - self.old, self.low, self.high))
        return f"{title:14}{shares}   {gain:+.1f} ({low:+.1f} to {high:+.1f})"


@dataclass(frozen=True, kw_only=True)
class ModelComparison:
    """Print it for the figures and a verdict in words."""

    better: Side | None
    verdict: str
    images: int  # or cases
    accuracy: Change
    answered: Change
    wrong: Change  # among the answered
    remarks: tuple[str, ...] = ()
    noun: str = "image"

    def __str__(self) -> str:
        return "\n".join(
            [
                f"On {self.images:,} {self.noun}s that neither model is known to have learnt from:",
                f"{'':14}{'Old':>8}{'New':>8}   Change in points (95% interval)",
                self.accuracy.line("Accuracy"),
                self.answered.line("Answered"),
                self.wrong.line("Wrong answers"),
                self.verdict,
                *self.remarks,
            ]
        )


def compare(
    old: Any,
    new: Any,
    images: "Pictures | None" = None,
    labels: Any = None,
    *,
    features: Any = None,
    groups: Any = None,
    find_relatives: bool = True,
    **dataset_keys: Any,
) -> ModelComparison:
    """Compare two models, or their folders, on labelled rows as `Model.evaluate` takes them.

    Rows that either learnt from are left out. For models of different backbones, `features` is
    `{"old": ..., "new": ...}`.
    """
    models = {"old": _as_model(old), "new": _as_model(new)}
    if len({model.promise.answer_for for model in models.values()}) > 1:
        raise InputError(
            "One model answers for images and the other for groups, so their answers do not pair "
            "up. Evaluate each, or recalibrate one with the other's answer_for."
        )
    if isinstance(features, dict) and set(features) != set(SIDES):
        raise InputError('features must be one array, or {"old": ..., "new": ...}.')
    classes = sorted({*models["old"].classes, *models["new"].classes})
    given = Given(images, labels=labels, groups=groups, find_relatives=find_relatives)
    given, decided = given.listed(models["new"], classes, dataset_keys), []
    for side, model in models.items():
        own = features[side] if isinstance(features, dict) else features
        try:
            decided.append(decide_on(model, replace(given, features=own))[0])
        except InputError as error:
            raise InputError(f"For the {side} model: {error}") from error
    if (pair := in_common(*decided)) is None:
        raise InputError("One model or the other learnt from each of these images. Use new ones.")
    unsure = [side for side in SIDES if find_relatives and not knows_its_images(models[side])]
    return judge(models["old"], models["new"], *pair, unsure)


def _as_model(given: Any) -> Model:
    model = load_model(given) if isinstance(given, str | Path) else getattr(given, "model_", given)
    if not isinstance(model, Model):
        raise InputError(
            f"compare takes models, their folders or fitted probes, not {type(given).__name__}."
        )
    return model


def in_common(old: Decided, new: Decided) -> tuple[Decided, Decided] | None:
    """Rows that are related for either model are so for both."""
    _, of_old, of_new = np.intersect1d(old.ids, new.ids, return_indices=True)
    if not len(of_old):
        return None
    old, new = old.take(of_old), new.take(of_new)
    groups = merged(old.groups, new.groups)
    return replace(old, groups=groups), replace(new, groups=groups)


def paired_change(hits: Array, counted: Array, groups: Array) -> Change:
    """Of the share of `counted` rows that are `hits`. Both are [old and new, rows] of bools.

    A group is one unit. The variance is by the delta method, with one made-up unit in favour of
    each model, so that a few units that all agree prove nothing (Bonett and Price's adjustment).
    """
    totals = counted.sum(axis=1)
    shares = (hits & counted).sum(axis=1) / totals.clip(1)
    old, new = (float(share) if n else None for share, n in zip(shares, totals, strict=True))
    if old is None or new is None:
        return Change(old, new)
    influence = counted * (hits - shares[:, None]) / totals[:, None]  # of each row on each share
    by_unit = pd.Series(influence[1] - influence[0]).groupby(groups).sum().to_numpy()
    gain, units = new - old, min(len(np.unique(groups[rows])) for rows in counted)
    # The made-up units have gains of 1 and -1. Sums of squares are about the mean with them.
    centre = gain * units / (units + 2)
    real_squares = units**2 * (by_unit @ by_unit) + units * (gain - centre) ** 2
    made_up_squares = (1 - centre) ** 2 + (-1 - centre) ** 2
    standard_error = np.sqrt(real_squares + made_up_squares) / (units + 2)
    margin = float(stdtrit(units + 1, 0.975) * standard_error)
    low, high = min(centre - margin, gain), max(centre + margin, gain)
    return Change(old, new, max(low, -1), min(high, 1))


@dataclass(frozen=True)
class _Contender:
    """One of the two models, with its decisions on the rows in common."""

    side: Side
    model: Model
    rows: Decided
    may_know_rows: bool

    @property
    def is_right(self) -> Array:
        return np.asarray(self.rows.decisions.predicted == self.rows.labels)

    @property
    def is_answered(self) -> Array:
        return ~self.rows.decisions.abstain

    @property
    def misses_target(self) -> bool:
        promise = self.model.promise
        return verdict(self.rows.assess(promise), promise.target_error) == "missed"

    @property
    def training_images(self) -> float:
        """At least so many, by the samples that it keeps. Infinite if it keeps none."""
        kept = [self.model.reference, self.model.held_out.labels if self.model.held_out else None]
        return max((len(rows) for rows in kept if rows is not None), default=np.inf)

    def remarks(self) -> Iterator[str]:
        if self.misses_target:
            target = in_percent(self.model.promise.target_error)
            yield f"The {self.side} model misses its target of {target} wrong answers here."
        if lacking := int((self.rows.labels >= len(self.model.classes)).sum()):
            yield f"The {self.side} model lacks the class of {lacking:,}, so it has them wrong."
        if self.may_know_rows:
            yield (
                f"The {self.side} model does not record all that it learnt from. If these images "
                "are all new to it, pass find_relatives=False (--no-find-relatives)."
            )


def judge(
    old: Model, new: Model, by_old: Decided, by_new: Decided, unsure: list[Side]
) -> ModelComparison:
    """`unsure` are the models that may have learnt from these rows without knowing it."""
    both = {
        side: _Contender(side, model, rows, side in unsure)
        for side, model, rows in zip(SIDES, (old, new), (by_old, by_new), strict=True)
    }
    is_right = np.array([each.is_right for each in both.values()])
    is_answered = np.array([each.is_answered for each in both.values()])
    everything, groups = np.ones_like(is_right), by_new.groups
    accuracy = paired_change(is_right, everything, groups)
    answered = paired_change(is_answered, everything, groups)
    wrong = paired_change(~is_right, is_answered, groups)

    ahead, better = accuracy.higher, None
    if ahead is None:
        words = "Neither model is clearly more accurate here."
    elif objection := _objection(both[ahead], both[_OTHER[ahead]], accuracy, wrong):
        words = objection
    else:
        better, words = ahead, f"The {ahead} model is better: it is more accurate, beyond chance."
    if answered.higher:
        words += f" The {answered.higher} one answers more."
    if wrong.higher:
        words += f" The {_OTHER[wrong.higher]} one's answers are wrong less often."
    return ModelComparison(
        better=better,
        verdict=words,
        images=len(groups),
        accuracy=accuracy,
        answered=answered,
        wrong=wrong,
        remarks=tuple(remark for each in both.values() for remark in each.remarks()),
        noun=NOUNS[new.promise.answer_for],
    )


def _objection(ahead: _Contender, behind: _Contender, accuracy: Change, wrong: Change) -> str:
    """Why the more accurate model is not called better, or "" if it is."""
    more_accurate = f"The {ahead.side} model is more accurate"
    if _is_within_luck(ahead, behind, accuracy):
        return f"{more_accurate}, but by no more than luck in training gives."
    if ahead.may_know_rows:
        return f"{more_accurate} here, but perhaps only since it knows them."
    if ahead.misses_target and not behind.misses_target and wrong.higher == ahead.side:
        return f"{more_accurate}, but its answers are less safe."
    if behind.is_answered.any() and not ahead.is_answered.any():
        return f"{more_accurate}, but it answered nothing."
    return ""


def _is_within_luck(ahead: _Contender, behind: _Contender, accuracy: Change) -> bool:
    """Whether two models that learnt from as many images of one kind often differ so much."""
    assert accuracy.low is not None
    assert accuracy.high is not None
    test_variance = ((accuracy.high - accuracy.low) / 2 / 1.96) ** 2
    luck = _LUCK_OF_TRAINING * (ahead.is_right != behind.is_right).mean()
    variance = test_variance + luck / ahead.training_images + luck / behind.training_images
    lead = ahead.is_right.mean() - behind.is_right.mean()
    return bool(lead < _STANDARD_ERRORS * variance**0.5)
