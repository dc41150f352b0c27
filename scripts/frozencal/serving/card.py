"""The card of an exported model: what model.json holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from frozencal.backbones.preprocessing import Preprocessing
from frozencal.records.arrays import Array
from frozencal.records.decisions import Rules, ShareShift
from frozencal.records.features import unit_parts
from frozencal.records.heads import Run
from frozencal.records.images import Rendering


@dataclass(frozen=True, kw_only=True)
class BackboneCard:
    """Precomputed features have a name at most."""

    name: str = ""
    library: str | None = None
    model: str | None = None
    sha256: str | None = None  # of the weights file
    options: dict[str, Any] = field(default_factory=dict)
    miniature: bool = False


@dataclass(frozen=True, kw_only=True)
class FeatureLayout:
    width: int  # the leading columns that the head reads
    final_width: int
    middle_width: int = 0
    columns: Sequence[str] = ()  # their names, if it was trained on a data frame
    normalize: bool = False  # the final and the middle features are each scaled to length 1

    def prepare(self, features: Array) -> Array:
        """A backbone's features as the head was trained on them."""
        return unit_parts(features, self.final_width) if self.normalize else features


@dataclass(frozen=True, kw_only=True)
class Card:
    """Where a classifier came from, and how images become its features."""

    dataset: str = ""
    track: str = "probing"
    method: str = ""
    reason: str = ""  # why it was chosen
    backbone: BackboneCard = field(default_factory=BackboneCard)
    preprocessing: Preprocessing | None = None  # None without a backbone
    rendering: Rendering = field(default_factory=Rendering)
    features: FeatureLayout
    class_names: Sequence[str] = ()  # readable
    scores: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by set
    history: Sequence[str] = ()  # a sentence for each change since it was trained


@dataclass(frozen=True, kw_only=True)
class StoredCard(Card):
    """With the parts of the classifier that are text. The first release had none with a default."""

    run: Run
    classes: Sequence[str]
    calibrator: dict[str, Any] | None
    threshold: float | None
    target_error: float
    rules: Rules | None = None
    shift: ShareShift | None = None
    checksums: Mapping[str, str] = field(default_factory=dict)  # SHA-256 by file name
