"""Fit any few-shot head, from records to a record."""

import keyword

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from frozencal.errors import InputError
from frozencal.few_shot.registry import FEW_SHOT_HEADS, FewShotTask
from frozencal.records.features import FeatureSet, base_class_count
from frozencal.records.heads import Head, Run


def fit_few_shot_head(
    zero_shot: Head,
    shots: FeatureSet,
    validation: FeatureSet,
    run: Run,
    *,
    base_classes: bool = False,
) -> Head:
    """Fit the head that `run` names. With `base_classes`, new classes keep their zero-shot rows."""
    weight, bias = np.array(zero_shot.weight), np.array(zero_shot.bias)
    trained = base_class_count(len(weight)) if base_classes else len(weight)
    task = FewShotTask(
        *_unit_features_and_labels(shots),
        *_unit_features_and_labels(validation),
        text_vectors=torch.tensor(zero_shot.extras["text_vectors"][:trained]),
        logit_scale=float(np.linalg.norm(weight[0])),
        seed=run.seed,
    )
    params = {f"{k}_" if keyword.iskeyword(k) else k: value for k, value in run.params.items()}
    fitted = FEW_SHOT_HEADS[run.method](task, **params)
    if not (fitted.weight.isfinite().all() and fitted.bias.isfinite().all()):
        raise InputError(f"The few-shot head {run.method} gave weights that are not finite.")
    weight[:trained], bias[:trained] = fitted.weight.detach().numpy(), fitted.bias.detach().numpy()
    return Head(run, weight, bias, unit_length=True)


def _unit_features_and_labels(given: FeatureSet) -> tuple[Tensor, Tensor]:
    features = torch.tensor(given.variant("1L"), dtype=torch.float32)
    return functional.normalize(features, dim=1), torch.tensor(given.examples.labels)
