"""A model's folder: writing it without harm to other files, and reading it with checks."""

import json
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from frozencal.calibrators.registry import calibrator_from_card
from frozencal.decisions.classifier import Classifier
from frozencal.decisions.files import pack_examples, unpack_examples
from frozencal.decisions.rules import with_threshold
from frozencal.errors import DamagedFileError, InputError
from frozencal.records.heads import Heads
from frozencal.serving.card import Card, StoredCard
from frozencal.serving.consistency import inconsistencies
from frozencal.storage.arrays import read_arrays, write_arrays
from frozencal.storage.files import PathLike, file_digest, read_json, write_json
from frozencal.storage.heads import read_heads, write_heads
from frozencal.storage.records import to_plain

CARD_FILE = "model.json"
HEAD_FILE = "head.safetensors"
EXAMPLES_FILE = "examples.safetensors"
BACKBONE_FILE = "backbone.safetensors"
_FILES = (HEAD_FILE, EXAMPLES_FILE, BACKBONE_FILE, CARD_FILE)  # the card is put in place last


class DamagedModelError(InputError):
    def __init__(self, folder: Path, cause: str) -> None:
        super().__init__(
            f"The model {folder} is damaged or inconsistent: {cause}. "
            "Copy the model's whole folder again, or export it anew."
        )


@dataclass(frozen=True)
class StoredModel:
    classifier: Classifier
    card: Card
    checksums: Mapping[str, str]


def find_model(path: PathLike) -> Path:
    """The model's folder, given that, a file in it, or a folder with just one model in it."""
    path = Path(path).expanduser().absolute()
    folder = path.parent if path.is_file() else path
    if (folder / CARD_FILE).is_file():
        return folder
    inside = sorted(card.parent for card in folder.glob(f"*/{CARD_FILE}"))
    if len(inside) == 1 and folder == path:
        return inside[0]
    options = ", ".join(map(str, inside)) or "a folder under results/NAME/models/"
    raise InputError(f"{path} has no {CARD_FILE}. Give {'one of ' if inside else ''}{options}.")


def require(folder: Path, name: str) -> Path:
    if not (folder / name).is_file():
        raise InputError(f"{folder} has no {name}. Copy the model's whole folder.")
    return folder / name


def stored_card(classifier: Classifier, card: Card, checksums: Mapping[str, str]) -> StoredCard:
    return StoredCard(
        **vars(card),
        run=classifier.head.run,
        classes=list(classifier.classes),
        calibrator=None if classifier.calibrator is None else classifier.calibrator.to_card(),
        threshold=classifier.promise.threshold,
        target_error=classifier.promise.target_error,
        rules=classifier.rules,
        shift=classifier.shift,
        checksums=checksums,
    )


def write_model(
    folder: PathLike,
    classifier: Classifier,
    card: Card,
    weights: PathLike | None = None,
    *,
    overwrite: bool = False,
) -> Path:
    """Write the folder that `load_model` opens. `weights` is the backbone's file, if there is one.

    Other files in the folder stay. A model in it is replaced only with `overwrite`.
    """
    folder = Path(folder).expanduser()
    require_room(folder, overwrite)
    folder.mkdir(parents=True, exist_ok=True)
    # Written aside first, so that a full disk leaves an earlier model whole.
    with tempfile.TemporaryDirectory(prefix=".", suffix=".partial", dir=folder) as name:
        aside = Path(name)
        write_heads(aside / HEAD_FILE, Heads([classifier.head], classifier.classes))
        if examples := pack_examples(classifier):
            write_arrays(aside / EXAMPLES_FILE, "examples", examples, {})
        checksums = {file.name: file_digest(file) for file in sorted(aside.iterdir())}
        if weights:
            shutil.copyfile(weights, aside / BACKBONE_FILE)
        write_json(aside / CARD_FILE, "model", to_plain(stored_card(classifier, card, checksums)))
        for file in _FILES:
            if (aside / file).exists():
                (aside / file).replace(folder / file)
            else:
                (folder / file).unlink(missing_ok=True)
    return folder


def require_room(folder: Path, overwrite: bool) -> None:
    """Stop if writing a model to `folder` would replace anything that it may not."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. A model is a folder: give another name.")
    taken = [name for name in _FILES if (folder / name).exists()]
    if not taken:
        return
    try:
        read_json(folder / CARD_FILE, "model")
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


def read_model(folder: Path) -> StoredModel:
    """The backbone's file may be absent, since a model also takes features."""
    stored = _read_card(folder)
    checksums = dict(stored.checksums)
    if stored.backbone.sha256 and (folder / BACKBONE_FILE).exists():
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
    arrays = read_arrays(folder / EXAMPLES_FILE, "examples")[0] if has_examples else {}
    reference, held_out = unpack_examples(arrays)
    if cause := next(inconsistencies(stored, heads, calibrator, reference), None):
        raise DamagedModelError(folder, cause)

    rules = with_threshold(stored.rules, stored.threshold, stored.target_error)
    classifier = Classifier(
        tuple(stored.classes), heads.heads[0], calibrator, rules, reference, held_out, stored.shift
    )
    card = Card(**{each.name: getattr(stored, each.name) for each in fields(Card)})
    return StoredModel(classifier, card, stored.checksums)


def _read_card(folder: Path) -> StoredCard:
    try:
        content = read_json(folder / CARD_FILE, "model")
        return TypeAdapter(StoredCard).validate_json(json.dumps(content), strict=True)
    except DamagedFileError as error:
        raise DamagedModelError(folder, f"{CARD_FILE} is cut short or is not a card") from error
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise DamagedModelError(folder, f"in {CARD_FILE}, {place}: {first['msg']}") from error
