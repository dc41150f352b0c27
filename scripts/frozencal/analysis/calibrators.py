"""Post-hoc calibrators as plain dicts, so that a model's JSON card can hold one.

ts         z / temperature
vector     (z / temperature) * weight + bias
dirichlet  log_softmax(z / temperature) @ weight + bias
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_softmax

from frozencal.records.arrays import Array
from frozencal.storage.files import Record


def apply_calibrator(calibrator: Record | None, logits: Array) -> Array:
    """Return calibrated logits [rows, classes]."""
    if calibrator is None:
        return logits
    scaled: Array = np.asarray(logits) / calibrator["temperature"]
    if calibrator["kind"] == "ts":
        return scaled
    weight, bias = (np.asarray(calibrator[name], scaled.dtype) for name in ("weight", "bias"))
    if calibrator["kind"] == "vector":
        return scaled * weight + bias
    return log_softmax(scaled, axis=1) @ weight + bias


def can_calibrate(calibrator: Record | None, fitted: Sequence[str], wanted: Sequence[str]) -> bool:
    """Only a temperature carries over to classes that it was not fitted on."""
    return calibrator is None or calibrator["kind"] == "ts" or set(wanted) <= set(fitted)


def for_classes(
    calibrator: Record | None, fitted: Sequence[str], wanted: Sequence[str]
) -> Record | None:
    """Keep the parameters of the `wanted` classes, in their order."""
    if calibrator is None or calibrator["kind"] == "ts":
        return calibrator
    position = {name: index for index, name in enumerate(fitted)}
    kept = [position[name] for name in wanted]
    weight, bias = np.asarray(calibrator["weight"]), np.asarray(calibrator["bias"])
    return calibrator | {"weight": weight[np.ix_(*[kept] * weight.ndim)], "bias": bias[kept]}


def to_json(calibrator: Record | None) -> Record | None:
    return calibrator and {name: np.asarray(value).tolist() for name, value in calibrator.items()}
