"""From the arguments of `frozencal` to those of Snakemake."""

import json
from pathlib import Path

from frozencal.config.checks import SCRIPTS
from frozencal.config.loading import parse_yaml
from frozencal.errors import InputError
from frozencal.files import read_text

WORKFLOW = SCRIPTS.parent


def snakemake_arguments(arguments: list[str], scratch: Path) -> list[str]:
    """Find the packaged workflow, presets and profiles, and check the user's YAML first."""
    prepared, option = ["--snakefile", str(WORKFLOW / "Snakefile")], ""
    for argument in arguments:
        if argument.startswith("-"):
            option = argument
        elif option in {"--configfile", "--configfiles"}:
            argument = _readable(_or_packaged(argument, "config", ".yaml"), scratch)
        elif option == "--profile":
            argument = _or_packaged(argument, "profiles")
        prepared.append(argument)
    return prepared


def _or_packaged(given: str, folder: str, suffix: str = "") -> str:
    packaged = [WORKFLOW / given, WORKFLOW / folder / f"{given}{suffix}"]
    return next((str(path) for path in [Path(given), *packaged] if path.exists()), given)


def _readable(file: str, scratch: Path) -> str:
    """Snakemake reads only UTF-8, and answers a slip in the YAML with a traceback."""
    if not Path(file).is_file():
        raise InputError(f"There is no file {file}. Targets go before --configfile, not after it.")
    if parse_yaml(file) is None:
        raise InputError(f'{file} is empty. Add "key: value" lines, or leave it out.')
    if json.detect_encoding(Path(file).read_bytes()).startswith("utf-8"):
        return file  # not a copy: cluster jobs read it again, and messages name it
    copy = scratch / Path(file).name
    copy.write_text(read_text(file), "utf-8")
    return str(copy)
