"""Calibrated classifiers on frozen vision backbones."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Exported lazily, because every job pays for what this file imports.
_EXPORTS = {
    "Affine": "few_shot.registry",
    "Answers": "metrics.answers",
    "CalibratedProbe": "estimator.probe",
    "Calibrator": "calibrators.registry",
    "FewShotTask": "few_shot.registry",
    "InputError": "errors",
    "LabelledLogits": "calibrators.registry",
    "Logits": "training.logits",
    "Model": "serving.model",
    "Policy": "records.decisions",
    "TrainingRows": "heads.rows",
    "calibrator": "calibrators.registry",
    "ece": "analysis.public",
    "evaluate": "analysis.public",
    "few_shot_head": "few_shot.registry",
    "fit_few_shot": "estimator.few_shot",
    "fit_temperature": "analysis.public",
    "head": "heads.registry",
    "load_model": "serving.model",
    "metric": "metrics.registry",
    "objective": "training.registry",
    "read_features": "storage.features",
    "read_logits": "storage.predictions",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'frozencal' has no attribute {name!r}")
    return getattr(import_module(f"frozencal.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_EXPORTS])
