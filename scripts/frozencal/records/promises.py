"""What a model promises about its answers, and the words for it."""

from dataclasses import dataclass
from typing import Literal

from frozencal.findings import Finding

# The labelled rows that a threshold was tested on.
Evidence = Literal[
    "fresh",  # took no part in training, choosing or calibrating
    "calibration",  # also fitted the calibrator
    "validation",  # also chose the model and fitted its calibrator
    "out_of_fold",  # were each scored by the head of another fold, not by the exported one
    "reweighted",  # were drawn from earlier ones to match new class shares
    "reused",  # include images that the model had already been fitted on
]
_GUARANTEE = "a guarantee, provided that those images were independent and new to the model"


@dataclass(frozen=True)
class Shortfall:
    """What labelled images can do, where they cannot support the target."""

    supported_error: float | None  # the lowest target that they do support, if any under 50%
    supported_share: float | None  # the share answered at that target
    more_images: int | None  # about how many more it would take; None if more would not help


@dataclass(frozen=True)
class WeakClass:
    """A true class whose answered images were wrong clearly more often than the target."""

    name: str
    answered: int
    wrong: int


@dataclass(frozen=True, kw_only=True)
class Promise:
    """With probability `assurance`, at most `target_error` of the answered images are wrong."""

    threshold: float | None  # the lowest confidence that is answered; None answers nothing
    target_error: float
    assurance: float | None = None
    guaranteed: bool = False  # otherwise an approximation, for the reasons in `caveats`
    caveats: tuple[str, ...] = ()
    # The labelled rows that it rests on, and how the rules did on them.
    evidence: Evidence = "validation"
    images: int = 0
    groups: int = 0
    answered: int = 0
    wrong: int = 0
    shortfall: Shortfall | None = None
    weak_class: WeakClass | None = None

    def as_caution(self) -> Finding:
        """Why there is no threshold, and what it would take to get one."""
        return Finding(
            "always_abstains",
            tone="bad",
            target_error=self.target_error,
            assurance=self.assurance,
            images=self.images,
            groups=self.groups,
            shortfall=vars(self.shortfall) if self.shortfall else None,
        )

    def __str__(self) -> str:
        """The promise and its grounds, or what it would take to make one."""
        return str(self.as_caution()) if self.threshold is None else _described(self)


def _described(promise: Promise) -> str:
    target, caveats = in_percent(promise.target_error), "; ".join(promise.caveats)
    words = f"The model answers when its confidence is at least {promise.threshold:.3f}. "
    if promise.assurance is None:
        words += f"At most {target} of its answers wrong is an aim, not a promise: {caveats}."
    else:
        grade = _GUARANTEE if promise.guaranteed else f"an approximation, because {caveats}"
        words += (
            f"With {in_percent(promise.assurance)} assurance, at most {target} of its answers are "
            f"wrong on images like the {_evidence(promise)} that this was tested on. "
            f"That is {grade}."
        )
    if weak := promise.weak_class:
        words += (
            f" The target is for all answers together: of {weak.answered:,} answered images of "
            f'class "{weak.name}", {weak.wrong:,} were wrong.'
        )
    return words


def _evidence(promise: Promise) -> str:
    groups = f" in {promise.groups:,} groups" if promise.groups < promise.images else ""
    return f"{promise.images:,} labelled images{groups}"


def in_percent(share: float) -> str:
    return f"{100 * share:.4g}%"
