"""Turn a published model or a user's checkpoint into weights that work offline."""

from pathlib import Path

import numpy as np

from frozencal.backbones.libraries.lookup import load_library
from frozencal.backbones.stored import Weights, WeightsSpec
from frozencal.errors import InputError


def fetch_weights(spec: WeightsSpec, checkpoint: Path | None = None) -> Weights:
    """Download the weights, or read them from `checkpoint`."""
    weights: Weights = load_library(spec.library).fetch(spec, checkpoint)
    for name, array in weights.state.items():
        if np.isnan(array).any():
            raise InputError(
                f"{checkpoint or spec.model} has NaN in {name}, so its training diverged. "
                "Use an earlier checkpoint."
            )
    return weights
