"""Whether the parts of a model's folder belong together."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from PIL import Image

from frozencal.backbones.preprocessing import Preprocessing
from frozencal.calibrators.registry import Calibrator
from frozencal.records.arrays import Array
from frozencal.records.heads import Heads
from frozencal.serving.card import StoredCard


def inconsistencies(
    card: StoredCard, heads: Heads, calibrator: Calibrator | None, reference: Array | None
) -> Iterator[str]:
    """Each cause for refusing the model. Later checks rely on earlier ones, so take the first."""
    yield from _of_head(card, heads)
    yield from _of_rules(card, reference)
    if calibrator is not None and not _takes(calibrator, len(card.classes)):
        yield f"the card's calibrator does not fit {len(card.classes)} classes"
    if card.preprocessing is not None and not _is_usable(card.preprocessing):
        yield "the card's preprocessing is not valid"


def _of_head(card: StoredCard, heads: Heads) -> Iterator[str]:
    if len(heads.heads) != 1:
        yield f"its head file holds {len(heads.heads)} heads"
    head, classes, layout = heads.heads[0], list(card.classes), card.features
    if len(classes) != len(head.weight):
        yield f"the card lists {len(classes)} classes, and the head has {len(head.weight)}"
    for listed, trained in zip(classes, heads.classes, strict=True):
        if listed != trained:
            yield f'the card has the class "{listed}" where the head has "{trained}"'
    if head.weight.shape[1] != layout.width:
        yield f"the card gives {layout.width} features, and the head takes {head.weight.shape[1]}"
    if layout.width not in (layout.final_width, layout.final_width + layout.middle_width):
        yield "the card's feature widths do not add up"
    # Zero-shot was stored once for all seeds, and has no epochs.
    if head.run != (card.run if card.run.epoch else replace(card.run, seed=head.run.seed)):
        yield "the head comes from another training run than the card's"
    if not (np.isfinite(head.weight).all() and np.isfinite(head.bias).all()):
        yield "the head holds NaN or infinity"
    # The first release stored no checksum of the head, and never trained a class to all zeros.
    if not card.checksums and not head.weight.any(axis=1).all():
        yield "part of the head is zeroed"


def _of_rules(card: StoredCard, reference: Array | None) -> Iterator[str]:
    for name, value in {"threshold": card.threshold, "target_error": card.target_error}.items():
        if value is not None and not 0 <= value <= 1:
            yield f"the card's {name} is {value}, and must be from 0 to 1"
    if card.shift and len(card.shift.offsets) != len(card.classes):
        yield "the card's shift does not have an offset for each class"
    if card.rules is None:
        return
    floors, limit = card.rules.set_floors, card.rules.unfamiliar_above
    if floors is not None and len(floors) != len(card.classes):
        yield "the card's rules do not have a set floor for each class"
    if limit is not None and (reference is None or not limit >= 0):
        yield "the unfamiliar flag lacks its reference features or a valid limit"


def _takes(calibrator: Calibrator, classes: int) -> bool:
    try:
        calibrated = calibrator.apply(np.eye(2, classes))
    except (ValueError, IndexError, TypeError, AttributeError):
        return False
    return calibrated.shape == (2, classes) and bool(np.isfinite(calibrated).all())


def _is_usable(preprocessing: Preprocessing) -> bool:
    return (
        preprocessing.size > 0
        and len(preprocessing.mean) == len(preprocessing.std) == 3
        and preprocessing.interpolation.upper() in Image.Resampling.__members__
    )
