"""When a model answers, what it decided, and how that turned out."""

from dataclasses import dataclass
from numbers import Real

from frozencal.errors import InputError
from frozencal.records.arrays import Array
from frozencal.records.promises import Promise


@dataclass(frozen=True)
class Policy:
    """What the user asks of a model."""

    target_error: float = 0.05  # among the answered images
    assurance: float | None = 0.9  # the chance of meeting it; None only aims at it, untested
    set_coverage: float | None = 0.9  # the share of label sets that hold the true class
    sets_per_class: bool = False  # reach that coverage in every class
    unfamiliar_rate: float | None = 0.02  # the share of ordinary images that may be flagged

    def __post_init__(self) -> None:
        if not (isinstance(self.target_error, Real) and 0 <= self.target_error <= 1):
            raise InputError(
                f"target_error must be a share from 0 to 1, not {self.target_error!r}. "
                "For 5%, give 0.05."
            )
        for name in ("assurance", "set_coverage", "unfamiliar_rate"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and 0 < float(value) < 1):
                raise InputError(
                    f"{name} must be a share above 0 and below 1, or None to turn it off, "
                    f"not {value!r}."
                )
        # A card holds plain values, and users also pass NumPy's.
        for name, value in vars(self).items():
            plain = bool if name == "sets_per_class" else float
            object.__setattr__(self, name, None if value is None else plain(value))


@dataclass(frozen=True)
class Rules:
    """All that turns calibrated logits and an unfamiliarity score into decisions."""

    policy: Policy
    promise: Promise
    set_floors: tuple[float, ...] | None = None  # the probability that puts each class in a set
    unfamiliar_above: float | None = None  # None flags nothing


@dataclass(frozen=True)
class HeldOut:
    """Some of the labelled rows that rules were fitted on, kept to refit them for new shares."""

    logits: Array  # [rows, classes] calibrated, before any `ShareShift`
    labels: Array  # [rows]
    groups: Array  # [rows]
    unfamiliarity: Array | None = None  # [rows]

    def take(self, rows: Array) -> "HeldOut":
        scores = None if self.unfamiliarity is None else self.unfamiliarity[rows]
        return HeldOut(self.logits[rows], self.labels[rows], self.groups[rows], scores)


@dataclass(frozen=True)
class ShareShift:
    """Moves calibrated logits to other class shares."""

    shares: tuple[float, ...]
    scale: float
    offsets: tuple[float, ...]

    def apply(self, logits: Array) -> Array:
        return logits * self.scale + self.offsets


@dataclass(frozen=True)
class Decisions:
    """What a model makes of each image."""

    predicted: Array  # [rows] indexing the classes
    confidence: Array  # [rows] the probability of the predicted class
    unsure: Array  # [rows] bool: the confidence is under the threshold
    unfamiliar: Array  # [rows] bool
    unfamiliarity: Array | None = None  # [rows] the flag's score, if the flag is on
    label_sets: Array | None = None  # [rows, classes] bool, if sets are on
    has_threshold: bool = True  # without one, every image is unsure

    @property
    def abstain(self) -> Array:
        abstain: Array = self.unsure | self.unfamiliar
        return abstain


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """How decisions on labelled images turned out. Shares are fractions."""

    images: int
    accuracy: float  # of all images, answered or not
    answered: int
    wrong: int  # of the answered
    share_answered: float
    error: float | None  # among the answered; None if there are none
    error_low: float | None  # a 95% interval in which a group counts as one unit
    error_high: float | None
    share_flagged: float | None  # as unfamiliar; None if the flag is off
    set_coverage: float | None
    set_size: float | None  # mean number of classes
