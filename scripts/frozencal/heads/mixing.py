"""How much of each head's evidence to take. For one head, that is an inverse temperature."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from frozencal.records.arrays import Array

# Without an error on validation, NLL falls for ever as the amounts grow. So labels are smoothed
# by this many rows in all, which matters only where there are a handful of errors.
_DOUBTED_ROWS = 0.4
_USUAL_SPREAD = 3.0  # of a good head's logits over the classes


@torch.inference_mode()
def best_amounts(evidence: Sequence[Tensor], prior: Tensor, labels: Tensor) -> Array:
    """The amounts, none below 0, for which prior + sum of amount * evidence has the lowest NLL.

    The prior and each evidence are [classes, rows]; evidence sums to 0 over the classes.
    """
    at_labels, doubt = labels.unsqueeze(0), _DOUBTED_ROWS / (len(labels) + 2)
    spreads = np.array([float(each.norm()) / each.numel() ** 0.5 for each in evidence])
    units = np.divide(_USUAL_SPREAD, spreads, out=np.zeros_like(spreads), where=spreads > 0)

    def loss_and_gradient(amounts: Array) -> tuple[float, Array]:
        log_p = mixed(amounts * units, evidence, prior).log_softmax(0)
        true = log_p.gather(0, at_labels)
        loss = -(1 - doubt) * true.sum() - doubt * log_p.sum() / len(log_p)
        # Smoothing adds the same to every class, which evidence that sums to 0 does not feel.
        residuals = log_p.exp_().scatter_(0, at_labels, true.expm1_().add_(doubt)).flatten()
        slopes = torch.stack([residuals @ each.flatten() for each in evidence])
        return float(loss), slopes.cpu().numpy() * units

    start, bounds = np.full(len(evidence), 1 / len(evidence)), [(0, None)] * len(evidence)
    found = minimize(loss_and_gradient, start, jac=True, bounds=bounds, options={"ftol": 1e-5})
    amounts: Array = found.x * units
    return amounts


def mixed(amounts: Array, parts: Sequence[Tensor], start: Tensor) -> Tensor:
    total = start.clone()
    for amount, part in zip(amounts.tolist(), parts, strict=True):
        total.add_(part, alpha=amount)
    return total
