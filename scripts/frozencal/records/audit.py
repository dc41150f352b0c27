"""What the data audit found. It changes no data and no choice."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

Kind = Literal["label_doubt", "near_copy", "unfamiliar"]
KINDS: tuple[Kind, ...] = get_args(Kind)

GALLERY_SIZE = 12  # how many mistakes, and findings of each kind, the report shows

Thumbnails = Mapping[str, bytes]  # JPEG files by image id


@dataclass(frozen=True, kw_only=True)
class Suspect:
    """One row of tables/audit.csv.

    | finding | other | strength (higher is more striking) |
    |---|---|---|
    | label_doubt | the likelier label | the probability of that label |
    | near_copy | the twin's id | 1 for equal features, 0 if no closer than other neighbours |
    | unfamiliar | "" | its distance from the training images, in multiples of the limit |
    """

    id: str
    finding: Kind
    other: str = ""
    label: str  # as given
    split: str  # train, val or test
    other_split: str = ""  # the twin's
    strength: float


@dataclass(frozen=True, kw_only=True)
class Mistake:
    """A test image that the model got wrong."""

    id: str
    label: str
    predicted: str
    confidence: float
    abstain: bool


@dataclass(frozen=True, kw_only=True)
class SetScores:
    """The model on some test images. Accuracy and ECE are shares between 0 and 1."""

    images: int
    accuracy: float
    ece: float
    nll: float
    answered: int
    wrong_answers: int


@dataclass(frozen=True, kw_only=True)
class Audit:
    images: int  # how many were checked, in all splits
    findings: Sequence[Suspect]  # by kind, the strongest first
    mistakes: Sequence[Mistake]  # the GALLERY_SIZE most confident, in that order
    test: SetScores
    test_without_copies: SetScores | None  # None if no test image is a near copy, or all are

    def of_kind(self, kind: Kind) -> list[Suspect]:
        return [each for each in self.findings if each.finding == kind]

    def gallery(self, kind: Kind) -> list[Suspect]:
        """The findings that the report shows with their pictures."""
        return self.of_kind(kind)[:GALLERY_SIZE]

    def pictured_ids(self) -> list[str]:
        """The images that need a thumbnail."""
        ids = [mistake.id for mistake in self.mistakes]
        ids += [each.id for kind in KINDS for each in self.gallery(kind)]
        ids += [each.other for each in self.gallery("near_copy")]
        return list(dict.fromkeys(ids))
