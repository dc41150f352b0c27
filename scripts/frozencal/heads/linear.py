"""Linear discriminant analysis and logistic regression, both on a shrunk covariance.

With S the covariance within classes, that is (1 - shrinkage) S + shrinkage T. The target T is the
diagonal of S if `diagonal` is 1, and the identity times S's mean variance if it is 0.
"""

import torch
from torch import Tensor

from frozencal.heads.lbfgs import minimise
from frozencal.heads.registry import head
from frozencal.heads.rows import Axes, TrainingRows
from frozencal.training.products import product

_TOLERANCE = 1e-4
_LEAST_CURVATURE = 0.01  # keeps the first step short where every row is already certain


@head(
    title="LDA",
    role="converged",
    grid={"diagonal": [0, 1], "shrinkage": [0.001, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 0.9, 1]},
)
def lda(rows: TrainingRows, diagonal: float, shrinkage: float) -> tuple[Tensor, Tensor]:
    """Linear discriminant analysis with a shrunk covariance, in closed form."""
    axes = rows.axes(bool(diagonal))
    means = axes.coordinates(rows.class_means)
    weight = means / axes.shrunk(shrinkage)
    return axes.on_features(weight), rows.shares.log() - (weight * means).sum(1) / 2


@head(
    title="Logistic regression",
    role="converged",
    grid={"diagonal": [1], "shrinkage": [0.5], "inverse_penalty": [0.001, 0.01, 0.1, 1, 10]},
    stop_early=True,
)
def logistic(
    rows: TrainingRows, diagonal: float, shrinkage: float, inverse_penalty: float
) -> tuple[Tensor, Tensor]:
    """Cross-entropy with an L2 penalty on whitened features, solved to convergence."""
    axes = rows.axes(bool(diagonal))
    loss = _PenalisedLoss(rows, axes, axes.shrunk(shrinkage) / inverse_penalty)
    start = rows.notes.get(line := ("logistic", diagonal, shrinkage), loss.class_shares_alone())
    # Measuring each number in units of its curvature saves most of the steps.
    unit = loss.curvature(start).rsqrt()

    def in_units(point: Tensor) -> tuple[float, Tensor]:
        value, gradient = loss(point * unit)
        return value, gradient.mul_(unit)

    point, converged = minimise(in_units, start / unit, _TOLERANCE)
    if not converged:
        rows.warnings.append(
            f"Logistic regression did not converge at inverse_penalty {inverse_penalty:g}. "
            "Its last step is used."
        )
    rows.notes[line] = solution = point * unit
    return axes.on_features(solution[:, :-1]), solution[:, -1]


class _PenalisedLoss:
    """Summed cross-entropy and the penalty, of a head [classes, axes + 1] that ends in its bias."""

    def __init__(self, rows: TrainingRows, axes: Axes, penalties: Tensor) -> None:
        self.rows, self.axes = rows, axes
        self.penalties = torch.nn.functional.pad(penalties, (0, 1))

    def __call__(self, point: Tensor) -> tuple[float, Tensor]:
        """The loss and its gradient."""
        weight, pull = self.axes.on_features(point[:, :-1]), point * self.penalties
        value = (pull * point).sum() / 2
        of_weight, of_bias = torch.zeros_like(weight), torch.zeros_like(point[:, -1])
        for features, labels in self.rows.batches():
            log_p, at_labels = _log_probabilities(weight, point, features), labels.unsqueeze(0)
            true = log_p.gather(0, at_labels)
            value -= true.sum()
            residuals = log_p.exp_().scatter_(0, at_labels, true.expm1_())
            of_weight += product(residuals, features)
            of_bias += residuals.sum(1)
        return float(value), pull + torch.column_stack([self.axes.coordinates(of_weight), of_bias])

    def class_shares_alone(self) -> Tensor:
        return torch.nn.functional.pad(
            self.rows.shares.log().unsqueeze(1), (len(self.axes.variances), 0)
        )

    def curvature(self, point: Tensor) -> Tensor:
        """The Hessian's diagonal, if a row's doubt had nothing to do with where it lies."""
        rows, weight = self.rows, self.axes.on_features(point[:, :-1])
        doubt = torch.full_like(rows.shares, _LEAST_CURVATURE)
        for features, _ in rows.batches():
            p = _log_probabilities(weight, point, features).exp_()
            doubt += (p * (1 - p)).sum(1)
        between = rows.shares @ self.axes.coordinates(rows.class_means).square()
        variances = torch.nn.functional.pad(self.axes.variances + between, (0, 1), value=1.0)
        return torch.outer(doubt, variances) + self.penalties


def _log_probabilities(weight: Tensor, point: Tensor, features: Tensor) -> Tensor:
    """[classes, rows]. With the rows last, sums over few classes vectorise."""
    return product(weight, features.T).add_(point[:, -1:]).log_softmax(0)
