"""An affine change of the features that lets Adam converge sooner. A head absorbs it afterwards."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from frozencal.heads.rows import ROWS_AT_ONCE, CentredBatches, TrainingRows, scale_to_unit_variance
from frozencal.records.arrays import Array
from frozencal.records.features import FeatureSet
from frozencal.records.recipe import Conditioning
from frozencal.training.products import product

_SHRINKAGE = 0.5  # without any, directions that the training rows barely span would be blown up
_HOST = torch.device("cpu")


@dataclass(frozen=True)
class Conditioner:
    """Features become (features - mean) * scale, times `whitening` if there is one."""

    mean: Array
    scale: Tensor
    whitening: Tensor | None  # [width, width], symmetric

    def apply(self, source: FeatureSet, variant: str) -> FeatureSet:
        """A conditioned copy, whose own head gives the logits that it gave before."""
        values = source.variant(variant)
        conditioned = np.empty_like(values, order="C")
        batches = CentredBatches(values, np.arange(len(values)), self.mean, _HOST, keep=False)
        places = torch.from_numpy(conditioned).split(ROWS_AT_ONCE)
        for batch, place in zip(batches, places, strict=True):
            place.copy_(self._whitened(batch.mul_(self.scale)))
        head = source.head and self._on_conditioned_features(*source.head)
        return replace(source, values=conditioned, final_width=len(self.mean), head=head)

    def on_stored_features(self, head: Array) -> Array:
        """For a head [classes, width + 1] on conditioned features, which ends in its bias."""
        weight = (self._whitened(torch.tensor(head[:, :-1])) * self.scale).numpy()
        bias = head[:, -1] - weight @ self.mean.astype(np.float64)
        return np.column_stack([weight, bias.astype(head.dtype)])

    def _whitened(self, rows: Tensor) -> Tensor:
        return rows if self.whitening is None else product(rows, self.whitening)

    def _on_conditioned_features(self, weight: Array, bias: Array) -> tuple[Array, Array]:
        weight = np.pad(weight.astype(np.float64), [(0, 0), (0, len(self.mean) - weight.shape[1])])
        bias, weight = bias + weight @ self.mean, weight / self.scale.numpy()
        if self.whitening is not None:
            weight = np.linalg.solve(self.whitening.numpy(), weight.T).T
        return weight, bias


def fit_conditioner(kind: Conditioning, values: Array, labels: Array, rows: Array) -> Conditioner:
    """From the training `rows` alone."""
    training = TrainingRows(values, labels, rows, _HOST)
    if kind == "standardize":
        return Conditioner(training.mean, scale_to_unit_variance(training.variances), None)
    # Adam treats each column on its own, so the whitened features are turned back to the columns.
    axes, unspanned = training.axes(diagonal=True), _SHRINKAGE**-0.5
    extra = axes.shrunk(_SHRINKAGE).rsqrt() - unspanned
    whitening = product(axes.directions * extra, axes.directions.T)
    whitening.diagonal().add_(unspanned)
    return Conditioner(training.mean, axes.scale, whitening)
