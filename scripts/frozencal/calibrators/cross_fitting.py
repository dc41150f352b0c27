"""Fit calibrators on validation logits, and cross-fit them so that they can be scored there too."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from frozencal.calibrators.registry import CALIBRATORS, Calibrator, LabelledLogits
from frozencal.calibrators.temperature import nll_and_residuals
from frozencal.errors import InputError
from frozencal.findings import Finding
from frozencal.records.arrays import Array

_PARTS = 3


@dataclass(frozen=True)
class CrossFit:
    calibrator: Calibrator | None  # fitted on all rows
    held_out: Array  # [rows, classes] logits, each row calibrated without its own group
    warning: Finding | None = None


def fit_calibrators(
    kinds: Sequence[str], logits: Array, labels: Array, groups: Array, least_temperature: float = 0
) -> dict[str, CrossFit]:
    """Fit each of `kinds`. The key "" is the uncalibrated model."""
    fits = {"": CrossFit(None, logits)}
    if kinds:
        rows = LabelledLogits(logits, labels, least_temperature=least_temperature)
        parts = [(part, rows.take(~part)) for part in _held_out_parts(labels, groups)]
        fits |= {kind: _cross_fit(CALIBRATORS[kind], rows, parts) for kind in kinds}
    return fits


def _cross_fit(
    declared: type[Calibrator], rows: LabelledLogits, parts: Sequence[tuple[Array, LabelledLogits]]
) -> CrossFit:
    def held_out_with(setting: Mapping[str, float]) -> Array:
        held_out = rows.logits.copy()
        for part, others in parts:
            held_out[part] = _checked(declared.fit(others, **setting), rows.logits[part])
        return held_out

    def nll(logits: Array) -> float:
        return nll_and_residuals(logits.copy(), rows.labels)[0]

    best, *bolder = declared.tuning
    held_out = held_out_with(best)
    for setting in bolder:
        rival = held_out_with(setting)
        if nll(rival) >= nll(held_out):
            break
        best, held_out = setting, rival
    return CrossFit(declared.fit(rows, **best), held_out, rows.warning)


def _checked(fitted: Calibrator, logits: Array) -> Array:
    calibrated = np.asarray(fitted.apply(logits))
    if calibrated.shape != logits.shape or np.isnan(calibrated).any():
        raise InputError(
            f"The calibrator {fitted.kind} must return logits without NaN, in the shape that it "
            "was given. Check its `apply`."
        )
    return calibrated


def _held_out_parts(labels: Array, groups: Array) -> list[Array]:
    """Masks that deal whole groups out class by class. A single group cannot be held out."""
    _, first_row, group_of = np.unique(groups, return_index=True, return_inverse=True)
    part_of_group = np.argsort(np.argsort(labels[first_row], kind="stable")) % _PARTS
    parts = [part_of_group[group_of] == part for part in range(_PARTS)]
    return [part for part in parts if part.any() and not part.all()]
