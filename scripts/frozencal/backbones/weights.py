"""Turn a published model or a user's checkpoint into one weights file."""

from pathlib import Path

import numpy as np

from frozencal.backbones.libraries.lookup import load_library
from frozencal.backbones.stored import write_weights
from frozencal.errors import InputError
from frozencal.storage.files import PathLike, Record
from frozencal.storage.freshness import require_unchanged


def store_weights(spec: Record, output: PathLike, *, checkpoint: PathLike | None = None) -> None:
    """`spec` has `library` and `model`, and perhaps `pretrained` and `revision`."""
    local = None if checkpoint is None else Path(checkpoint)
    weights = load_library(spec["library"]).fetch(spec, local)
    if local:
        require_unchanged(*(local.rglob("[!.]*") if local.is_dir() else [local]))
    for name, array in weights.state.items():
        if np.isnan(array).any():
            raise InputError(
                f"{local or spec['model']} has NaN in {name}, so its training diverged. "
                "Use an earlier checkpoint."
            )
    write_weights(output, weights)
