"""Label a folder of new images with a recommended model."""

from collections.abc import Sequence
from pathlib import Path

from frozencal.data.folders import list_images
from frozencal.errors import InputError
from frozencal.model.labelling import write_labels
from frozencal.model.model import load_model
from frozencal.registry import load_plugins


def run(
    output: str, *, models: str, name: str, folder: str, device: str, plugins: Sequence[str] = ()
) -> None:
    load_plugins(plugins)
    if not Path(models, name).is_dir():
        raise InputError(
            f"predict: no model for {name} did better than chance, so {folder} was not labelled. "
            "See the warnings in the report."
        )
    write_labels(output, load_model(Path(models, name), device), list_images(folder), Path(folder))
