"""The `frozencal` command: run the packaged workflow, or use an exported model."""

import sys
import tempfile
from pathlib import Path

from frozencal import __version__
from frozencal.commands.arguments import COMMANDS, parse_arguments
from frozencal.commands.workflow import snakemake_arguments
from frozencal.errors import InputError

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
        print("\nInterrupted.", file=sys.stderr)
        sys.exit(_INTERRUPTED_STATUS)


def _use_model(arguments: list[str]) -> None:
    options = parse_arguments(arguments)
    from frozencal.commands.models import run  # after parsing, so that --help is quick

    run(options)


def _run_workflow(arguments: list[str]) -> None:
    from snakemake.cli import main as snakemake

    with tempfile.TemporaryDirectory() as scratch:
        snakemake(snakemake_arguments(arguments, Path(scratch)))
