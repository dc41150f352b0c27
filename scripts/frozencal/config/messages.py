"""Problems in a configuration, told by file, line and key."""

import re
from collections.abc import Iterable, Iterator, Sequence

import yaml
from pydantic import ValidationError

from frozencal.config.checks.common import Problem
from frozencal.config.fields import UnknownKey
from frozencal.config.schema import Config
from frozencal.config.sections.backbones import Backbone
from frozencal.config.sections.datasets import Dataset
from frozencal.errors import InputError, did_you_mean
from frozencal.storage.files import PathLike
from frozencal.storage.text import read_text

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
