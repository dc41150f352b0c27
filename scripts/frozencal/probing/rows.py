"""The rows that a head is fitted on, their statistics, and conditioning them for Adam."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from frozencal.arrays import Array
from frozencal.devices import product
from frozencal.features import FeatureSet
from frozencal.findings import Finding
from frozencal.probing.recipe import Conditioning
from frozencal.spans import span_coordinates

# The rows that a head is fitted on, and the statistics that heads share.

ROWS_AT_ONCE = 2048
_VARIANCE_FLOOR = 0.01  # of the median column's, so that a nearly dead column is not blown up


@dataclass(frozen=True)
class CentredBatches:
    """Some rows of a matrix, less `mean`. Unless they are kept, each pass gathers them again."""

    values: Array
    rows: Array
    mean: Array
    device: torch.device
    keep: bool

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._kept) if self.keep else self._gather()

    @cached_property
    def _kept(self) -> list[Tensor]:
        return list(self._gather())

    def _gather(self) -> Iterator[Tensor]:
        for start in range(0, len(self.rows), ROWS_AT_ONCE):
            batch = np.ascontiguousarray(self.values[self.rows[start : start + ROWS_AT_ONCE]])
            yield torch.from_numpy(np.subtract(batch, self.mean, out=batch)).to(self.device)


@dataclass(frozen=True)
class Axes:
    """Directions along which a class's features are uncorrelated, and which span all the rows."""

    scale: Tensor  # [width]: it turns the covariance to shrink towards into the identity
    # Their product is `directions`. For few rows, forming it would cost more than all its uses.
    factors: Sequence[Tensor]
    variances: Tensor  # [axes], within classes
    class_means: Tensor  # [classes, axes]
    rows: Tensor | None = None  # [rows, axes], if the decomposition gave them

    @property
    def directions(self) -> Tensor:
        """[width, axes], orthonormal, for the scaled features."""
        return reduce(product, self.factors)

    def shrunk(self, shrinkage: float) -> Tensor:
        return (1 - shrinkage) * self.variances + shrinkage

    def coordinates(self, features: Tensor) -> Tensor:
        """From [any, width] to [any, axes]."""
        return self.along(features * self.scale)

    def on_features(self, weight: Tensor) -> Tensor:
        """From a weight on the coordinates to the same map on the features."""
        return self.back(weight).mul_(self.scale)

    def along(self, scaled: Tensor) -> Tensor:
        """scaled @ directions."""
        return reduce(torch.matmul, self.factors, scaled)

    def back(self, coordinates: Tensor) -> Tensor:
        """coordinates @ directions.T."""
        return reduce(torch.matmul, [each.T for each in reversed(self.factors)], coordinates)


class TrainingRows:
    """Features are centred on their mean. Classes without a row here are left out."""

    def __init__(
        self, values: Array, labels: Array, rows: Array, device: torch.device, keep: bool = False
    ) -> None:
        self.present, numbered, counts = np.unique(
            labels[rows], return_inverse=True, return_counts=True
        )
        sums = class_sums(values, rows, numbered, len(counts))
        self.mean = (sums.sum(0) / len(rows)).astype(values.dtype)

        def placed(array: Array) -> Tensor:
            return torch.from_numpy(array.astype(values.dtype)).to(device)

        self.labels = torch.from_numpy(numbered).to(device)  # [rows]
        self.class_means = placed(sums / counts[:, None] - self.mean)  # [classes, width]
        self.shares = placed(counts / len(rows))  # [classes]
        self.notes: dict[Any, Any] = {}  # what a head keeps for its last parameter's next value
        self.warnings: list[Finding | str] = []  # a plugin may give sentences
        self._batches = CentredBatches(values, rows, self.mean, device, keep)
        self._axes: dict[bool, Axes] = {}

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def features(self) -> Tensor:
        """[rows, width], as a new copy. `batches` needs none."""
        return torch.cat(list(self._batches))

    def batches(self) -> Iterable[tuple[Tensor, Tensor]]:
        """Features and labels, a few thousand rows at a time. Do not change them in place."""
        return zip(self._batches, self.labels.split(ROWS_AT_ONCE), strict=True)

    @cached_property
    def variances(self) -> Tensor:
        """[width]: of each column over all rows."""
        return self._variances_within + self.shares @ self.class_means.square()

    def axes(self, diagonal: bool) -> Axes:
        """Of the within-class covariance, to shrink it towards its diagonal or the identity."""
        if diagonal not in self._axes:
            # With one row a class, nothing varies within classes.
            within = self._variances_within.maximum(self.variances / len(self))
            scale = scale_to_unit_variance(within if diagonal else within.mean().expand_as(within))
            is_wide = 4 * len(self) <= 3 * len(scale)
            self._axes[diagonal] = (self._axes_of_span if is_wide else self._axes_of_width)(scale)
        return self._axes[diagonal]

    # Decompositions are on the host, since not every device has them.

    def _axes_of_width(self, scale: Tensor) -> Axes:
        covariance = self._covariance * scale * scale.unsqueeze(1)
        variances, directions = (each.to(scale) for each in torch.linalg.eigh(covariance.cpu()))
        class_means = (self.class_means * scale) @ directions
        return Axes(scale, [directions.contiguous()], variances.clamp(min=0), class_means)

    def _axes_of_span(self, scale: Tensor) -> Axes:
        """The same within the span of the rows, so that each direction is a sum of rows."""
        scaled, labels = self.features.mul_(scale), self.labels.cpu()
        triangle = torch.from_numpy(span_coordinates(scaled.cpu().numpy()))
        points = (triangle - triangle.mean(0)).to(scale.dtype)
        sums = points.new_zeros(len(self.shares), len(self)).index_add_(0, labels, points)
        means = sums / labels.bincount().unsqueeze(1)
        residuals = points - means[labels]
        variances, rotation = torch.linalg.eigh(product(residuals.T, residuals) / len(self))
        amounts = torch.linalg.solve_triangular(triangle.T, rotation.double(), upper=True)
        return Axes(
            scale,
            factors=[scaled.T, amounts.to(scale.dtype).to(scale.device)],
            variances=variances.clamp(min=0).to(scale),
            class_means=(means @ rotation).to(scale),
            rows=product(points, rotation).to(scale),
        )

    def _residuals(self) -> Iterator[Tensor]:
        return (features - self.class_means[labels] for features, labels in self.batches())

    @cached_property
    def _variances_within(self) -> Tensor:
        return torch.stack([each.square_().sum(0) for each in self._residuals()]).sum(0) / len(self)

    @cached_property
    def _covariance(self) -> Tensor:
        total = self.shares.new_zeros(len(self.mean), len(self.mean))
        for residuals in self._residuals():
            total += product(residuals.T, residuals)
        return total / len(self)


def scale_to_unit_variance(variances: Tensor) -> Tensor:
    varying = variances[variances > 0]
    floor = _VARIANCE_FLOOR * varying.median() if len(varying) else variances.new_ones(())
    return variances.maximum(floor).rsqrt()


def class_sums(values: Array, rows: Array, labels: Array, classes: int) -> Array:
    """[classes, width] in float64. `labels` are those of `rows`."""
    sums = np.zeros((classes, values.shape[1]))
    for label in np.unique(labels):
        members = rows[labels == label]
        for start in range(0, len(members), ROWS_AT_ONCE):
            sums[label] += values[members[start : start + ROWS_AT_ONCE]].sum(0, dtype=np.float64)
    return sums


# An affine change of the features that lets Adam converge sooner. A head absorbs it afterwards.

_SHRINKAGE = 0.5  # without any, directions that the training rows barely span would be blown up
_HOST = torch.device("cpu")


@dataclass(frozen=True)
class Conditioner:
    """Features become (features - mean) * scale, and are then whitened if there are `axes`."""

    mean: Array
    scale: Tensor
    axes: Axes | None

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
        if self.axes is not None and len(self.axes.variances) == len(self.scale):
            return product(rows, self._whitening)  # one product in place of two
        return self._times_covariance(rows, -0.5)

    @cached_property
    def _whitening(self) -> Tensor:
        return self._times_covariance(torch.eye(len(self.scale), dtype=self.scale.dtype), -0.5)

    def _times_covariance(self, rows: Tensor, power: float) -> Tensor:
        """Times a power of the shrunk covariance.

        Adam treats each column on its own, so the result is turned back to the columns.
        """
        if self.axes is None:
            return rows
        unspanned = _SHRINKAGE**power
        extra = self.axes.shrunk(_SHRINKAGE) ** power - unspanned
        return self.axes.back(self.axes.along(rows).mul_(extra)).add_(rows, alpha=unspanned)

    def _on_conditioned_features(self, weight: Array, bias: Array) -> tuple[Array, Array]:
        weight = np.pad(weight.astype(np.float64), [(0, 0), (0, len(self.mean) - weight.shape[1])])
        unscaled = torch.from_numpy(weight).to(self.scale) / self.scale
        return self._times_covariance(unscaled, 0.5).numpy(), bias + weight @ self.mean


def fit_conditioner(kind: Conditioning, values: Array, labels: Array, rows: Array) -> Conditioner:
    """From the training `rows` alone."""
    training = TrainingRows(values, labels, rows, _HOST)
    if kind == "standardize":
        return Conditioner(training.mean, scale_to_unit_variance(training.variances), None)
    axes = training.axes(diagonal=True)
    return Conditioner(training.mean, axes.scale, axes)
