"""The `frozencal` command: run the packaged workflow, or use an exported model."""

import json
import sys
import tempfile
from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import Any

from frozencal import __version__
from frozencal.config.checks import SCRIPTS
from frozencal.config.loading import parse_yaml
from frozencal.errors import InputError
from frozencal.files import read_text

HELP = """\
frozencal: classifiers on frozen backbones, with confidences that you can trust.

Train, compare and report (results go to results/NAME/)
  frozencal --config images=PATH       your class folders, table or features
  frozencal --config predictions=FILE  logits or probabilities that you have
  frozencal --configfile FILE          your own YAML, or a preset such as laptop
  frozencal plan --configfile FILE     the downloads, disk and time it will take
  frozencal                            a small demo
  Further keys follow --config, such as backbone=siglip_b16 or name=mine.

Use a model (MODEL is a folder under results/NAME/models/)
  frozencal predict MODEL IMAGES --output labels.csv
  frozencal evaluate MODEL LABELLED_IMAGES
  frozencal suggest MODEL IMAGES --output next.csv
  frozencal compare OLD_MODEL NEW_MODEL LABELLED_IMAGES
  frozencal recalibrate MODEL LABELLED_IMAGES --output NEW_MODEL
  frozencal export MODEL --onnx model.onnx
  `frozencal COMMAND --help` lists a command's options.

Training runs on Snakemake and takes all of its options, such as --cores 4,
--dry-run and --profile slurm. `snakemake --help` lists them.
"""
_INTERRUPTED_STATUS = 130


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        if arguments[:1] and arguments[0] in COMMANDS:
            _use_model(arguments)
        elif {"-h", "--help"} & set(arguments):
            print(HELP, end="")
        elif {"-v", "--version"} & set(arguments):
            print(f"frozencal {__version__}")
        else:
            _run_workflow(arguments)
    except InputError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        has_output = any(each.startswith(("--output", "-o")) for each in arguments)
        resumes = arguments[:1] == ["predict"] and has_output
        print("\nInterrupted." + " Run the same command to go on." * resumes, file=sys.stderr)
        sys.exit(_INTERRUPTED_STATUS)


def _use_model(arguments: list[str]) -> None:
    options = parse_arguments(arguments)
    from frozencal.model.commands import run  # after parsing, so that --help is quick

    run(options)


def _run_workflow(arguments: list[str]) -> None:
    from snakemake.cli import main as snakemake

    with tempfile.TemporaryDirectory() as scratch:
        snakemake(snakemake_arguments(arguments, Path(scratch)))


# The arguments of the commands that use an exported model.

COMMANDS = {
    "predict": "Label images. An unreadable one gets a row that says why.",
    "evaluate": "Score a model on labelled images, and check its promise.",
    "suggest": "Choose the images that are most worth labelling, as a table to fill in.",
    "compare": "Say whether a new model is better, on labelled images that neither learnt from.",
    "recalibrate": "Refit a model's calibrator, threshold, label sets and unfamiliar flag.",
    "export": "Write a model as one ONNX file, and check the file against the model.",
}
DATASET_KEYS = {
    "root": "the folder that a table's paths start from",
    "group_pattern": "a regular expression that takes each image's group from its name",
    "encoding": "the table's text encoding, if it is not Unicode",
    "classes": "the classes to keep, as A,B; or all, to take every label as one",
    "masks": "what happens to files that look like masks of other images (default: skip)",
    "exclude": "a regular expression for files to leave out",
    "unreadable": "what an unreadable image does (default: stop)",
    "domain_folders": "the class folders lie inside a folder for each domain",
    "find_relatives": "count related images as one, and leave out those the model has seen",
}
_KINDS: dict[str, dict[str, Any]] = {
    "unreadable": {"choices": ["stop", "skip"]},
    "classes": {"type": lambda text: text if text == "all" else text.split(",")},
    "masks": {"choices": ["skip", "keep"]},
    "domain_folders": {"action": "store_true"},
    "find_relatives": {"action": BooleanOptionalAction},
}
_LABELLED = "a folder of class folders, or a label table"


def parse_arguments(arguments: list[str]) -> Namespace:
    """Options that were not given are absent, so that the model's own values stand."""
    top = ArgumentParser("frozencal")
    commands = top.add_subparsers(dest="command")
    predict, evaluate, suggest, compare, recalibrate, export = parsers = [
        commands.add_parser(name, description=summary) for name, summary in COMMANDS.items()
    ]
    for parser in parsers:
        name = "old_model" if parser is compare else "model"
        parser.add_argument("model", metavar=name, help="a model's folder")
    compare.add_argument("new_model", help="another's")

    for parser in (predict, suggest):
        parser.add_argument("images", nargs="+", type=Path, help="files, or folders at any depth")
        parser.add_argument(
            "--output", "-o", type=Path, help="a CSV file (default: print the rows)"
        )
    suggest.add_argument("--count", type=int, default=100, help="how many (default: 100)")
    predict.add_argument("--group-pattern", help=DATASET_KEYS["group_pattern"])

    for parser in (evaluate, compare):
        parser.add_argument("images", type=Path, help=_LABELLED)
        parser.add_argument("--json", action="store_true", help="print every figure as JSON")
    evaluate.add_argument("--check", action="store_true", help="exit with 1 if a target is missed")

    recalibrate.add_argument("images", nargs="?", type=Path, help=_LABELLED)
    recalibrate.add_argument("--output", "-o", type=Path, required=True, help="the new folder")
    recalibrate.add_argument(
        "--calibrator", help='another kind, or "keep" for threshold and sets only'
    )
    recalibrate.add_argument(
        "--class-shares",
        nargs="+",
        metavar="CLASS=SHARE",
        help='adapt to these shares without labels; "estimate" finds them from unlabelled images',
    )
    _add_policy(recalibrate)

    export.add_argument("--onnx", type=Path, required=True, metavar="FILE")

    for parser in (evaluate, compare, recalibrate):
        group = parser.add_argument_group("reading labelled images, as for a dataset")
        for key, meaning in DATASET_KEYS.items():
            group.add_argument(_option(key), default=SUPPRESS, help=meaning, **_KINDS.get(key, {}))
    for parser in (predict, suggest, recalibrate, export):
        parser.add_argument("--overwrite", action="store_true", help="replace an existing output")
    for parser in (predict, evaluate, suggest, compare, recalibrate):
        parser.add_argument("--device", default="auto", help="auto, cpu, cuda or mps")
    for parser in parsers:
        parser.add_argument(
            "--plugin", action="append", default=[], help="the file of a calibrator of your own"
        )
    return top.parse_args(arguments)


def share(text: str) -> float | None:
    """argparse shows this function's name when it refuses a value."""
    return None if text.lower() in {"none", "null"} else float(text)


def _add_policy(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("what is asked of the model (default: as before)")
    meanings = {
        "target_error": "the share of answers that may be wrong, such as 0.05",
        "assurance": "the chance of meeting that target, or none",
        "set_coverage": "the share of label sets that hold the true class, or none",
        "unfamiliar_rate": "the share of ordinary images that may be flagged, or none",
    }
    for key, meaning in meanings.items():
        group.add_argument(_option(key), type=share, default=SUPPRESS, metavar="X", help=meaning)
    group.add_argument(
        "--catch",
        nargs="+",
        default=SUPPRESS,
        metavar="CLASS=SHARE",
        help="the least share of a class that is labelled so or referred, or none",
    )
    group.add_argument(
        "--answer-for", choices=["image", "group"], default=SUPPRESS, help="what gets one answer"
    )
    group.add_argument(
        "--sets-per-class",
        action=BooleanOptionalAction,
        default=SUPPRESS,
        help="reach the coverage in every class",
    )


def _option(key: str) -> str:
    return "--" + key.replace("_", "-")


# From the arguments of `frozencal` to those of Snakemake.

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
