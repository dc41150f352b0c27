"""The arguments of the commands that use an exported model."""

from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import Any

COMMANDS = {
    "predict": "Label images. An unreadable one gets a row that says why.",
    "evaluate": "Score a model on labelled images, and check its promise.",
    "recalibrate": "Refit a model's calibrator, threshold, label sets and unfamiliar flag.",
    "export": "Write a model as one ONNX file, and check the file against the model.",
}
DATASET_KEYS = {
    "root": "the folder that a table's paths start from",
    "group_pattern": "a regular expression that takes each image's group from its name",
    "encoding": "the table's text encoding, if it is misread",
    "exclude": "a regular expression for files to leave out",
    "unreadable": "what an unreadable image does (default: stop)",
    "domain_folders": "the class folders lie inside a folder for each domain",
}
_KINDS: dict[str, dict[str, Any]] = {
    "unreadable": {"choices": ["stop", "skip"]},
    "domain_folders": {"action": "store_true"},
}
_LABELLED = "a folder of class folders, or a label table"


def parse_arguments(arguments: list[str]) -> Namespace:
    """Options that were not given are absent, so that the model's own values stand."""
    top = ArgumentParser("frozencal")
    commands = top.add_subparsers(dest="command")
    predict, evaluate, recalibrate, export = parsers = [
        commands.add_parser(name, description=summary) for name, summary in COMMANDS.items()
    ]
    for parser in parsers:
        parser.add_argument("model", help="a model's folder")

    predict.add_argument("images", nargs="+", type=Path, help="files, or folders at any depth")
    predict.add_argument("--output", "-o", type=Path, help="a CSV file (default: print the rows)")

    evaluate.add_argument("images", type=Path, help=_LABELLED)
    evaluate.add_argument("--json", action="store_true", help="print every figure as JSON")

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

    for parser in (evaluate, recalibrate):
        group = parser.add_argument_group("reading labelled images, as for a dataset")
        for key, meaning in DATASET_KEYS.items():
            group.add_argument(_option(key), default=SUPPRESS, help=meaning, **_KINDS.get(key, {}))
    for parser in (predict, recalibrate, export):
        parser.add_argument("--overwrite", action="store_true", help="replace an existing output")
    for parser in (predict, evaluate, recalibrate):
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
        "--sets-per-class",
        action=BooleanOptionalAction,
        default=SUPPRESS,
        help="reach the coverage in every class",
    )


def _option(key: str) -> str:
    return "--" + key.replace("_", "-")
