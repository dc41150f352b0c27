"""Store a backbone in one file that works offline."""

from pathlib import Path

from frozencal.arrays import read_arrays
from frozencal.backbones.weights import WeightsSpec, fetch_weights, write_weights
from frozencal.files import CACHE, require_unchanged


def run(output: str, *, spec: WeightsSpec, checkpoint: Path | None = None) -> None:
    if checkpoint and checkpoint.is_relative_to(Path(CACHE, "checkpoints")):
        read_arrays(checkpoint, "checkpoint")  # a CNN trained here has a checksum to verify
    weights = fetch_weights(spec, checkpoint)
    if checkpoint:
        require_unchanged(*(checkpoint.rglob("[!.]*") if checkpoint.is_dir() else [checkpoint]))
    write_weights(output, weights)
