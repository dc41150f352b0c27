"""Calibrated classifiers on frozen vision backbones."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Exported lazily, because every job pays for what this file imports.
_EXPORTS = {
    "Affine": "few_shot.registry",
    "Answers": "metrics",
    "CalibratedProbe": "model.estimator",
    "Calibrator": "calibrators",
    "FewShotTask": "few_shot.registry",
    "InputError": "errors",
    "LabelledLogits": "calibrators",
    "Logits": "probing.logits",
    "Model": "model.model",
    "Policy": "model.rules",
    "TrainingRows": "probing.rows",
    "calibrator": "calibrators",
    "compare": "model.comparing",
    "ece": "model.evaluation",
    "evaluate": "model.evaluation",
    "few_shot_head": "few_shot.registry",
    "fit_few_shot": "model.few_shot",
    "fit_temperature": "model.evaluation",
    "head": "probing.search",
    "load_model": "model.model",
    "metric": "metrics",
    "objective": "probing.objectives",
    "read_features": "features",
    "read_logits": "analysis.predictions",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'frozencal' has no attribute {name!r}")
    return getattr(import_module(f"frozencal.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_EXPORTS])
