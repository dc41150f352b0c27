"""Store a backbone in one file that works offline."""

from pathlib import Path

from frozencal.backbones.stored import WeightsSpec, write_weights
from frozencal.backbones.weights import fetch_weights
from frozencal.storage.freshness import require_unchanged


def run(output: str, *, spec: WeightsSpec, checkpoint: Path | None = None) -> None:
    weights = fetch_weights(spec, checkpoint)
    if checkpoint:
        require_unchanged(*(checkpoint.rglob("[!.]*") if checkpoint.is_dir() else [checkpoint]))
    write_weights(output, weights)
