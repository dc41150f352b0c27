"""Whether a new model is better than an old one, on images that neither learnt from."""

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
    given = Given(images, None, labels, groups, None, dataset_keys)
    both = replace(models["new"], classes=sorted({*models["old"].classes, *models["new"].classes}))
    given, decided = given.listed_for(both), []
    for side, model in models.items():
        own = features[side] if isinstance(features, dict) else features
        try:
            decided.append(decide_on(model, replace(given, features=own))[0])
        except InputError as error:
            raise InputError(f"For the {side} model: {error}") from error
    if (pair := in_common(*decided)) is None:
        raise InputError("One model or the other learnt from each of these images. Use new ones.")
    is_vouched = not dataset_keys.get("find_relatives", True)
    unsure = [s for s in SIDES if not (is_vouched or knows_its_images(models[s]))]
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
    influence = counted * (hits - shares[:, None]) / totals[:, None]
    by_unit = pd.Series(influence[1] - influence[0]).groupby(groups).sum().to_numpy()
    units = min(len(np.unique(groups[rows])) for rows in counted)
    centre = (new - old) * units / (units + 2)
    squares = units**2 * (by_unit @ by_unit) + units * (new - old - centre) ** 2 + 2 + 2 * centre**2
    reach = float(stdtrit(units + 1, 0.975) * np.sqrt(squares) / (units + 2))
    low, high = min(centre - reach, new - old), max(centre + reach, new - old)
    return Change(old, new, max(low, -1), min(high, 1))


def _is_within_luck(accuracy: Change, right: Array, models: list[Model]) -> bool:
    """Whether two models that learnt from as many images of one kind often differ so much."""
    assert accuracy.low is not None
    assert accuracy.high is not None
    variance = ((accuracy.high - accuracy.low) / 2 / 1.96) ** 2
    for model in models:
        kept = [model.reference, model.held_out.labels if model.held_out else None]
        images = max((len(rows) for rows in kept if rows is not None), default=np.inf)
        variance += _LUCK_OF_TRAINING * (right[0] != right[1]).mean() / images
    return bool(abs(right[1].mean() - right[0].mean()) < _STANDARD_ERRORS * variance**0.5)


def judge(
    old: Model, new: Model, by_old: Decided, by_new: Decided, unsure: list[Side]
) -> ModelComparison:
    """`unsure` are the models that may have learnt from these rows without knowing it."""
    sides = dict(zip(SIDES, [(old, by_old), (new, by_new)], strict=True))
    right = np.array([rows.decisions.predicted == rows.labels for _, rows in sides.values()])
    given = np.array([~rows.decisions.abstain for _, rows in sides.values()])
    everything, groups = np.ones_like(right), by_new.groups
    accuracy = paired_change(right, everything, groups)
    answered, wrong = paired_change(given, everything, groups), paired_change(~right, given, groups)
    missing = [
        side
        for side, (model, rows) in sides.items()
        if verdict(rows.assess(model.promise), model.promise.target_error) == "missed"
    ]

    ahead, better = accuracy.higher, None
    if ahead is None:
        words = "Neither model is clearly more accurate here."
    elif _is_within_luck(accuracy, right, [old, new]):
        words = f"The {ahead} model is more accurate, but by no more than luck in training gives."
    elif ahead in unsure:
        words = f"The {ahead} model is more accurate here, but perhaps only since it knows them."
    elif missing == [ahead] and wrong.higher == ahead:
        words = f"The {ahead} model is more accurate, but its answers are less safe."
    elif not given[SIDES.index(ahead)].any() and given.any():
        words = f"The {ahead} model is more accurate, but it answered nothing."
    else:
        better, words = ahead, f"The {ahead} model is better: it is more accurate, beyond chance."
    if answered.higher:
        words += f" The {answered.higher} one answers more."
    if wrong.higher:
        words += f" The {_OTHER[wrong.higher]} one's answers are wrong less often."

    remarks = []
    for side, (model, rows) in sides.items():
        if side in missing:
            target = in_percent(model.promise.target_error)
            remarks.append(f"The {side} model misses its target of {target} wrong answers here.")
        if lacking := int((rows.labels >= len(model.classes)).sum()):
            remarks.append(
                f"The {side} model lacks the class of {lacking:,}, so it has them wrong."
            )
        if side in unsure:
            remarks.append(
                f"The {side} model does not record all that it learnt from. If these images are "
                "all new to it, pass find_relatives=False (--no-find-relatives)."
            )
    return ModelComparison(
        better=better,
        verdict=words,
        images=len(groups),
        accuracy=accuracy,
        answered=answered,
        wrong=wrong,
        remarks=tuple(remarks),
        noun=NOUNS[new.promise.answer_for],
    )
