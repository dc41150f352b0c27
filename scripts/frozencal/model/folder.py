"""A model's folder: its card, writing it without harm, and reading it with checks."""

import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image
from pydantic import TypeAdapter, ValidationError

from frozencal.arrays import Array, read_arrays, write_arrays
from frozencal.backbones.views import Preprocessing
from frozencal.calibrators import Calibrator, calibrator_from_card
from frozencal.data.images import Rendering
from frozencal.errors import DamagedFileError, InputError
from frozencal.features import unit_parts
from frozencal.files import PathLike, file_digest, read_json, to_plain, write_json
from frozencal.findings import Finding
from frozencal.heads import Heads, Run, read_heads, write_heads
from frozencal.model.cases import Pooling
from frozencal.model.rules import HeldOut, Rules, ShareShift, with_threshold

if TYPE_CHECKING:
    from frozencal.model.model import Model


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
    """Where a model came from, and how images become its features."""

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
    warnings: Sequence[Finding] = ()  # from choosing it


@dataclass(frozen=True, kw_only=True)
class _CardFile(Card):
    """All of model.json: also the parts of the model that are text."""

    run: Run
    classes: Sequence[str]
    calibrator: dict[str, Any] | None
    threshold: float | None
    target_error: float
    rules: Rules
    shift: ShareShift | None = None
    pooling: Pooling | None = None
    checksums: Mapping[str, str] = field(default_factory=dict)  # SHA-256 by file name


# Whether the parts of a model's folder belong together.


def _inconsistencies(
    card: _CardFile, heads: Heads, calibrator: Calibrator | None, reference: Array | None
) -> Iterator[str]:
    """Each cause for refusing the model. Later checks rely on earlier ones, so take the first."""
    yield from _of_head(card, heads)
    yield from _of_rules(card, reference)
    if calibrator is not None and not _takes(calibrator, len(card.classes)):
        yield f"the card's calibrator does not fit {len(card.classes)} classes"
    if card.preprocessing is not None and not _is_usable(card.preprocessing):
        yield "the card's preprocessing is not valid"


def _of_head(card: _CardFile, heads: Heads) -> Iterator[str]:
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
    # Without a checksum only gross damage shows. No class is ever trained to all zeros.
    if not card.checksums and not head.weight.any(axis=1).all():
        yield "part of the head is zeroed"


def _of_rules(card: _CardFile, reference: Array | None) -> Iterator[str]:
    for name, value in {"threshold": card.threshold, "target_error": card.target_error}.items():
        if value is not None and not 0 <= value <= 1:
            yield f"the card's {name} is {value}, and must be from 0 to 1"
    if card.shift and len(card.shift.offsets) != len(card.classes):
        yield "the card's shift does not have an offset for each class"
    kinds = {card.rules.policy.answer_for, card.rules.promise.answer_for}
    if kinds != {"group" if card.pooling else "image"}:
        yield "the card's answer_for and pooling disagree; recalibrate a model to change it"
    if card.pooling and not card.pooling.is_valid_for(len(card.classes)):
        yield "the card's pooling is not valid"
    floors, limit = card.rules.set_floors, card.rules.unfamiliar_above
    if floors is not None and len(floors) != len(card.classes):
        yield "the card's rules do not have a set floor for each class"
    for by_class in (card.rules.class_floors, card.rules.changed_thresholds):
        if by_class and len(by_class) != len(card.classes):
            yield "the card's rules do not have a floor for each class"
    rules = card.rules
    if rules.changed_thresholds and not (
        rules.changed_above is not None
        and (rules.changed_from is None or rules.changed_from <= rules.changed_above)
        and np.isfinite([rules.changed_above, *rules.changed_thresholds]).all()
    ):
        yield "the card's rules for changed images are not valid"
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


# Writing and reading.

CARD_FILE = "model.json"
HEAD_FILE = "head.safetensors"
EXAMPLES_FILE = "examples.safetensors"
BACKBONE_FILE = "backbone.safetensors"
_FILES = (HEAD_FILE, EXAMPLES_FILE, BACKBONE_FILE, CARD_FILE)  # the card is put in place last
# Holds a whole new model while its files replace the old one's. Readers look here first.
_INCOMING = ".incoming"
_HELD_OUT = "held_out/"
# With the held-out rows, these are in EXAMPLES_FILE.
_EXAMPLES = (
    "reference",
    "reference_labels",
    "look",
    "damage_axis",
    "rehearsed",
    "learnt_from",
    "tested",
)


class DamagedModelError(InputError):
    def __init__(self, folder: Path, cause: str) -> None:
        super().__init__(
            f"The model {folder} is damaged or inconsistent: {cause}. "
            "Copy the model's whole folder again, or export it anew."
        )


def find_model(path: PathLike) -> Path:
    """The model's folder, given that, a file in it, or a folder with just one model in it."""
    path = Path(path).expanduser().absolute()
    folder = path.parent if path.is_file() else path
    if _file(folder, CARD_FILE).is_file():
        return folder
    inside = sorted(card.parent for card in folder.glob(f"*/{CARD_FILE}"))
    if len(inside) == 1 and folder == path:
        return inside[0]
    options = ", ".join(map(str, inside)) or "a folder under results/NAME/models/"
    raise InputError(f"{path} has no {CARD_FILE}. Give {'one of ' if inside else ''}{options}.")


def require(folder: Path, name: str) -> Path:
    if not (file := _file(folder, name)).is_file():
        raise InputError(f"{folder} has no {name}. Copy the model's whole folder.")
    return file


def _file(folder: Path, name: str) -> Path:
    incoming = folder / _INCOMING / name
    return incoming if incoming.exists() else folder / name


def card_of(model: "Model", checksums: Mapping[str, str]) -> dict[str, Any]:
    card = _CardFile(
        **vars(model.about),
        run=model.head.run,
        classes=model.classes,
        calibrator=None if model.calibrator is None else model.calibrator.to_card(),
        threshold=model.threshold,
        target_error=model.promise.target_error,
        rules=model.rules,
        shift=model.shift,
        pooling=model.pooling,
        checksums=checksums,
    )
    plain: dict[str, Any] = to_plain(card)
    return plain


def write_model(
    folder: PathLike, model: "Model", weights: PathLike | None = None, *, overwrite: bool = False
) -> Path:
    """Write the folder that `load_model` opens. `weights` is the backbone's file, if there is one.

    Other files in the folder stay. A model in it is replaced only with `overwrite`. Whenever this
    is interrupted, the folder holds the old model or the new one.
    """
    folder = Path(folder).expanduser()
    require_room(folder, overwrite)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", suffix=".partial", dir=folder) as name:
        aside = Path(name, _INCOMING)
        write_heads(aside / HEAD_FILE, Heads([model.head], model.classes))
        held_out = vars(model.held_out) if model.held_out else {}
        kept = {name: getattr(model, name) for name in _EXAMPLES} | {
            _HELD_OUT + n: a for n, a in held_out.items()
        }
        if examples := {name: array for name, array in kept.items() if array is not None}:
            write_arrays(aside / EXAMPLES_FILE, "examples", examples, {})
        checksums = {file.name: file_digest(file) for file in sorted(aside.iterdir())}
        if weights:
            shutil.copyfile(weights, aside / BACKBONE_FILE)
        write_json(aside / CARD_FILE, "model", card_of(model, checksums))
        unused = [name for name in _FILES if not (aside / name).exists()]
        _move_in(folder)  # what an interrupted write left
        aside.rename(folder / _INCOMING)
    _move_in(folder)
    for name in unused:
        (folder / name).unlink(missing_ok=True)
    return folder


def _move_in(folder: Path) -> None:
    for name in _FILES:
        if (file := folder / _INCOMING / name).exists():
            file.replace(folder / name)
    shutil.rmtree(folder / _INCOMING, ignore_errors=True)


def require_room(folder: Path, overwrite: bool) -> None:
    """Stop if writing a model to `folder` would replace anything that it may not."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. A model is a folder: give another name.")
    taken = [name for name in _FILES if _file(folder, name).exists()]
    if not taken:
        return
    try:
        read_json(_file(folder, CARD_FILE), "model")
    except (OSError, InputError) as error:
        raise InputError(
            f"{folder} holds {taken[0]}, which is not part of a frozencal model and would be "
            "lost. Give another folder."
        ) from error
    if not overwrite:
        raise InputError(
            f"{folder} already holds a model. Give another folder, or replace it with "
            "overwrite=True (--overwrite on the command line)."
        )


def read_parts(folder: Path) -> dict[str, Any]:
    """The fields of a `Model`. The backbone's file may be absent, since features need none."""
    stored = _read_card(folder)
    checksums = dict(stored.checksums)
    if stored.backbone.sha256 and _file(folder, BACKBONE_FILE).exists():
        checksums[BACKBONE_FILE] = stored.backbone.sha256
    for name in _FILES:
        if name in checksums and file_digest(require(folder, name)) != checksums[name]:
            raise DamagedModelError(folder, f"{name} is not the file that {CARD_FILE} describes")
    try:
        heads = read_heads(require(folder, HEAD_FILE))
    except DamagedFileError as error:
        raise DamagedModelError(folder, f"{HEAD_FILE} cannot be read") from error
    try:
        calibrator = None if stored.calibrator is None else calibrator_from_card(stored.calibrator)
    except InputError as error:
        raise InputError(f"{folder / CARD_FILE}: {error}") from error
    has_examples = EXAMPLES_FILE in checksums
    arrays = read_arrays(_file(folder, EXAMPLES_FILE), "examples")[0] if has_examples else {}
    reference = arrays.get("reference")
    if cause := next(_inconsistencies(stored, heads, calibrator, reference), None):
        raise DamagedModelError(folder, cause)
    held_out = {n.removeprefix(_HELD_OUT): a for n, a in arrays.items() if n.startswith(_HELD_OUT)}
    return {
        "classes": list(stored.classes),
        "head": heads.heads[0],
        "calibrator": calibrator,
        "rules": with_threshold(stored.rules, stored.threshold, stored.target_error),
        "about": Card(**{each.name: getattr(stored, each.name) for each in fields(Card)}),
        **{name: arrays.get(name) for name in _EXAMPLES},
        "held_out": HeldOut(**held_out) if held_out else None,
        "shift": stored.shift,
        "pooling": stored.pooling,
        "checksums": stored.checksums,
    }


def _read_card(folder: Path) -> _CardFile:
    try:
        content = read_json(_file(folder, CARD_FILE), "model")
        return TypeAdapter(_CardFile).validate_json(json.dumps(content), strict=True)
    except DamagedFileError as error:
        raise DamagedModelError(folder, f"{CARD_FILE} is cut short or is not a card") from error
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise DamagedModelError(folder, f"in {CARD_FILE}, {place}: {first['msg']}") from error
