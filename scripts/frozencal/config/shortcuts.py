"""`--config images=PATH` and `--config predictions=FILE`, spelt out as whole experiments."""

import re
from pathlib import Path

from frozencal.config.checks.common import PRECOMPUTED
from frozencal.config.layers import overlay, preset
from frozencal.config.sections.datasets import Dataset
from frozencal.data.own.kinds import kind_of
from frozencal.errors import InputError
from frozencal.storage.files import Record

SHORTCUTS = ("images", "predictions")
_PREPROCESSING = ("image_size", "resize")


def expand_shortcut(given: Record) -> Record:
    """Keys beside the shortcut apply to its dataset, or to the preprocessing of its backbones."""
    if all(key in given for key in SHORTCUTS):
        raise InputError("--config: give images= or predictions=, not both.")
    given = dict(given)
    shortcut = next(key for key in SHORTCUTS if key in given)
    path = Path(str(given.pop(shortcut))).expanduser()
    name = re.sub(r"[^\w.-]+", "_", path.resolve().stem).strip("._-") or shortcut
    if shortcut == "predictions":
        kind, recipe = "predictions", {}
    else:
        kind, recipe = "features" if "labels" in given else kind_of(path), preset("own_images")
    dataset = {key: given.pop(key) for key in list(given) if key in Dataset.model_fields}
    experiment = {"name": name, "datasets": {name: {kind: str(path), **dataset}}}

    backbones = [PRECOMPUTED]
    if kind in {"folder", "table"}:
        usual = [setting.partition("/")[2] for setting in recipe["probing"]["settings"]]
        backbones = _names(given.pop("backbone", usual))
        preprocessing = {key: given.pop(key) for key in _PREPROCESSING if key in given}
        if preprocessing:
            experiment["backbones"] = dict.fromkeys(backbones, preprocessing)
    elif "backbone" in given:
        raise InputError(f"--config: {path} holds no images, so it takes no backbone. Remove that.")
    experiment["probing"] = {"settings": [f"{name}/{backbone}" for backbone in backbones]}
    return overlay(overlay(recipe, experiment), given)


def _names(given: object) -> list[str]:
    names = given if isinstance(given, list) else str(given).split(",")
    return [str(name).strip() for name in names]
