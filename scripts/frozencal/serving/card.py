"""The files of an exported model."""

from pathlib import Path

from frozencal.errors import InputError
from frozencal.storage.files import PathLike

CARD_FILE = "model.json"
HEAD_FILE = "head.safetensors"
BACKBONE_FILE = "backbone.safetensors"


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
