"""Lay a user's configuration over the defaults and validate it."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from frozencal.config.checks.common import PRECOMPUTED
from frozencal.config.checks.experiment import find_problems, uncalibrated_methods
from frozencal.config.locations import CONFIGS
from frozencal.config.messages import refuse, schema_problems
from frozencal.config.methods import find_methods
from frozencal.config.schema import Config
from frozencal.config.sections.datasets import SOURCE_KINDS, Dataset
from frozencal.storage.files import PathLike, Record

# An entry with one of these keys defines a thing anew, where others adjust a built-in one.
_DEFINING_KEYS = {*SOURCE_KINDS, "library"}
# Keys for which null is a value, where elsewhere it keeps the default.
_NULLABLE_KEYS = {"assurance", "unfamiliar_rate"}


def load_config(given: Mapping[str, Any], files: Sequence[PathLike] = ()) -> Config:
    """Resolve `given`, the merged content of the user's `files` and `--config` options."""
    given = dict(given)
    if given.get("archive"):
        fixed = sorted(given.keys() - {"archive", "name"})
        refuse(
            [((key,), "an archive is rebuilt as it was run. Remove this") for key in fixed], files
        )
    if "images" in given:
        given = _own_images(given)
    elif not files and not _names_an_experiment(given):
        given = overlay(preset("config"), given)
    try:
        config = Config.model_validate(overlay(defaults(), given))
    except ValidationError as error:
        refuse(schema_problems(error), files)
        raise
    known = find_methods(config.plugin_files)
    refuse(uncalibrated_methods(config, known), files)
    for section in (config.probing, config.prompting):
        # `ce_ts` and its like have no cell of their own, but users may well list them.
        section.methods = sorted({known.split_calibrator(name)[0] for name in section.methods})
    refuse(find_problems(config, known), files)
    return config


@cache
def preset(name: str) -> Record:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    content: Record = yaml.load((CONFIGS / f"{name}.yaml").read_bytes(), loader)
    return content


def defaults() -> Record:
    return overlay({"datasets": preset("datasets")}, preset("defaults"))


def overlay(base: Mapping[str, Any], given: Mapping[str, Any]) -> Record:
    """Merge mappings and replace all else. A key left empty keeps its default."""
    merged = dict(base)
    for key, value in given.items():
        below = base.get(key)
        if isinstance(below, dict) and isinstance(value, dict) and not _DEFINING_KEYS & set(value):
            merged[key] = overlay(below, value)
        elif value is not None or key not in base or key in _NULLABLE_KEYS:
            merged[key] = value
    return merged


def _names_an_experiment(given: Record) -> bool:
    """Whether an archive or settings are given, the latter perhaps inside a protocol."""
    nested = (value for value in given.values() if isinstance(value, dict))
    return bool({"archive", "settings"} & set(given)) or any(map(_names_an_experiment, nested))


def _own_images(given: Record) -> Record:
    """Expand `images: PATH` into an experiment. Dataset keys beside it apply to those images."""
    path = Path(str(given.pop("images"))).expanduser()
    name = re.sub(r"[^\w.-]+", "_", path.resolve().stem).strip("._-") or "images"
    kind = "features" if path.suffix.lower() == ".npz" else "table" if path.is_file() else "folder"
    options = {key: given.pop(key) for key in list(given) if key in Dataset.model_fields}
    recipe = dict(preset("own_images"))
    recipe["probing"] = dict(recipe["probing"])
    settings = [f"images/{PRECOMPUTED}"] if kind == "features" else recipe["probing"]["settings"]
    recipe["probing"]["settings"] = [name + s.removeprefix("images") for s in settings]
    recipe |= {"name": name, "datasets": {name: {kind: str(path), **options}}}
    # Likewise for the preprocessing of its backbones.
    preprocessing = {key: given.pop(key) for key in ("image_size", "resize") if key in given}
    used = {setting.split("/")[1] for setting in settings} - {PRECOMPUTED}
    return overlay(recipe | {"backbones": dict.fromkeys(used, preprocessing)}, given)
