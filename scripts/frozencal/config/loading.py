"""Lay a user's configuration over the defaults, and tell its problems by file, line and key."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from frozencal.config.checks import (
    CONFIGS,
    PRECOMPUTED,
    Problem,
    find_methods,
    find_problems,
    uncalibrated_methods,
)
from frozencal.config.schema import SOURCE_KINDS, Backbone, Config, Dataset, UnknownKey
from frozencal.data.survey import kind_of
from frozencal.errors import InputError, did_you_mean
from frozencal.files import PathLike, Record, read_text

# The packaged configs, and how one config is laid over another.

# An entry with one of these keys defines a thing anew, where others adjust a built-in one.
_DEFINING_KEYS = {*SOURCE_KINDS, "library"}
# Keys for which null is a value, where elsewhere it keeps the default.
_NULLABLE_KEYS = {"assurance", "set_coverage", "unfamiliar_rate"}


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


# `--config images=PATH` and `--config predictions=FILE`, spelt out as whole experiments.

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
        kind = "features" if "labels" in given else kind_of(path, given.get("encoding"))
        recipe = preset("own_images")
    dataset = {key: given.pop(key) for key in list(given) if key in Dataset.model_fields}
    experiment: Record = {"name": name, "datasets": {name: {kind: str(path), **dataset}}}

    backbones = [PRECOMPUTED]
    if kind in {"folder", "table"}:
        usual = [setting.partition("/")[2] for setting in recipe["probing"]["settings"]]
        names_settings = _names_an_experiment({"probing": given.get("probing")})
        experiment["race"] = "backbone" not in given and not names_settings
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


# Problems in a configuration, told by file, line and key.

KeyPath = tuple[str, ...]


def schema_problems(error: ValidationError) -> Iterator[Problem]:
    for detail in error.errors():
        key, given = tuple(part for part in detail["loc"] if part != "[key]"), detail["input"]
        if isinstance(given, UnknownKey):
            hint = _right_place(str(key[-1])) or did_you_mean(key[-1], given.valid)
            hint = hint or f". Choose from: {', '.join(given.valid)}"
            yield key, f"unknown key{hint}"
        elif detail["type"] == "missing":
            yield key, "this key is required. Add it"
        elif detail["type"] == "literal_error":
            valid = re.findall("'(.*?)'", detail["ctx"]["expected"])
            hint = did_you_mean(given, valid)
            yield key, f'unknown value "{given}"{hint}. Choose from: {", ".join(valid)}'
        elif detail["type"] in {"model_type", "dict_type"}:
            yield key, f'"{given}" should be a block of "key: value" lines'
        else:
            cause = detail["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            yield key, cause if isinstance(given, dict) else f'"{given}" is not valid: {cause}'


def _right_place(key: str) -> str:
    """Where a key belongs that was given at the wrong level, or ""."""
    sections = {name: field.annotation for name, field in Config.model_fields.items()}
    sections |= {"datasets.NAME": Dataset, "backbones.NAME": Backbone}
    places = [
        name for name, section in sections.items() if key in getattr(section, "model_fields", ())
    ]
    if places:
        nested = (
            ": {".join([*places[0].split(".")[1:], key])
            + ": VALUE"
            + "}" * (places[0].count(".") + 1)
        )
        example = f"--config '{places[0].partition('.')[0]}={{{nested}'"
        return f" here. It belongs under {' or '.join(places)}; on the command line, {example}"
    if key == "objectives":
        return '. Files of your own methods go under "plugins"'
    if key in Config.model_fields:
        return " here. It belongs at the top level"
    return " here. It goes with --config images=PATH" if key == "backbone" else ""


def parse_yaml(file: PathLike) -> yaml.Node:
    try:
        node: yaml.Node | None = yaml.compose(read_text(file), yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"{file}, line {line}: {error.problem}. Indent with spaces, close every bracket, "
            "and put Windows paths in single quotes."
        ) from error
    if node is None:
        raise InputError(
            f'{file} is empty. Write "key: value" lines; config/README.md has the keys.'
        )
    if not isinstance(node, yaml.MappingNode):
        raise InputError(f'{file} should be made of "key: value" lines, with a space after ":".')
    return node


def key_lines(file: PathLike) -> dict[KeyPath, int]:
    """The line of every key. YAML would let a repeated key silently replace the first."""
    lines: dict[KeyPath, int] = {}

    def visit(node: yaml.Node | None, parents: KeyPath) -> None:
        for key, value in node.value if isinstance(node, yaml.MappingNode) else []:
            path, line = (*parents, str(key.value)), key.start_mark.line + 1
            if path in lines:
                raise InputError(
                    f"{file}, line {line}: {'.'.join(path)} was already set on line "
                    f"{lines[path]}. Merge the two."
                )
            lines[path] = line
            visit(value, path)

    visit(parse_yaml(file), ())
    return lines


def refuse(problems: Iterable[Problem], files: Sequence[PathLike]) -> None:
    """Raise one error that lists all the problems, if there are any."""
    places = {
        path: f"{file}, line {line}" for file in files for path, line in key_lines(file).items()
    }
    told = []
    for key, cause in dict.fromkeys(problems):
        path = tuple(part for part in key if isinstance(part, str))
        nearest = [places[path[:n]] for n in range(len(path), 0, -1) if path[:n] in places]
        place = nearest[0] if nearest else files[-1] if files else "--config"
        told.append(f"{place}: {'.'.join(path)}: {cause}")
    if told:
        raise InputError("\n".join(told))


# Lay a user's configuration over the defaults and validate it.


def load_config(given: Mapping[str, Any], files: Sequence[PathLike] = ()) -> Config:
    """Resolve `given`, the merged content of the user's `files` and `--config` options."""
    given = dict(given)
    if given.get("archive"):
        fixed = sorted(given.keys() - {"archive", "name"})
        refuse(
            [((key,), "an archive is rebuilt as it was run. Remove this") for key in fixed], files
        )
    if given.keys() & SHORTCUTS:
        given = expand_shortcut(given)
    elif not files and not _names_an_experiment(given):
        given = overlay(preset("config"), given)
    try:
        config = Config.model_validate(overlay(defaults(), given))
    except ValidationError as error:
        refuse(schema_problems(error), files)
        raise
    known = find_methods(config.plugins)
    refuse(uncalibrated_methods(config, known), files)
    for section in (config.probing, config.prompting):
        # `ce_ts` and its like have no cell of their own, but users may well list them.
        section.methods = sorted({known.split_calibrator(name)[0] for name in section.methods})
    refuse(find_problems(config, known), files)
    return config


def _names_an_experiment(given: Record) -> bool:
    """Whether an archive or settings are given, the latter perhaps inside a protocol."""
    nested = (value for value in given.values() if isinstance(value, dict))
    return bool({"archive", "settings"} & set(given)) or any(map(_names_an_experiment, nested))
