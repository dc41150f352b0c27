"""The `frozencal` command: Snakemake, run on the packaged workflow."""

import sys
import tempfile
from pathlib import Path

from frozencal.config.locations import SCRIPTS
from frozencal.config.messages import parse_yaml
from frozencal.errors import InputError
from frozencal.storage.text import read_text

WORKFLOW = SCRIPTS.parent


def main() -> None:
    from snakemake.cli import main as snakemake

    with tempfile.TemporaryDirectory() as scratch:
        try:
            arguments = _prepared(sys.argv[1:], Path(scratch))
        except InputError as error:
            sys.exit(str(error))
        snakemake(["--snakefile", str(WORKFLOW / "Snakefile"), *arguments])


def _prepared(arguments: list[str], scratch: Path) -> list[str]:
    """Find the packaged presets and profiles by name, and check the user's YAML first."""
    prepared, option = [], ""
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
    parse_yaml(file)
    try:
        if b"\0" not in Path(file).read_bytes().decode().encode():
            return file
    except UnicodeDecodeError:
        pass
    copy = scratch / Path(file).name
    copy.write_text(read_text(file), "utf-8")
    return str(copy)
