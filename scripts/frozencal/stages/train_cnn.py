"""Train a same-domain CNN, resuming from the state kept beside its output."""

from pathlib import Path

from frozencal.arrays import write_arrays
from frozencal.backbones.cnn_training import SgdRecipe, train_cnn
from frozencal.data.manifest import read_manifest


def run(
    output: str,
    *,
    manifest: str,
    model: str,
    recipe: SgdRecipe,
    state_dirs: tuple[Path, ...] = (),
    device: str = "auto",
    threads: int = 1,
) -> None:
    folders = state_dirs or [Path(output).with_suffix("")]
    checkpoint = train_cnn(
        read_manifest(manifest), model, recipe, state_dirs=folders, device=device, threads=threads
    )
    write_arrays(output, "checkpoint", checkpoint, {"model": model})
