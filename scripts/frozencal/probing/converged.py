"""The built-in converged heads: LDA, logistic regression and their blend."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from frozencal.arrays import Array
from frozencal.findings import Finding
from frozencal.probing.logits import overwrite_with_residuals
from frozencal.probing.rows import ROWS_AT_ONCE, Axes, TrainingRows
from frozencal.probing.search import Search, Solution, head, with_params


@head(title="Blend", role="converged", mixes=True)
def blend(search: Search) -> Solution:
    """A weighted average of LDA, logistic regression and any zero-shot logits."""
    members = [
        (solver.name, line.best.evidence)
        for solver in (lda, logistic)
        for line in search.lines(solver)
    ]
    if search.zero_shot is not None:
        scaled = search.mix([search.evidence_of(search.zero_shot)])[1]
        members.append(("zero_shot", scaled.evidence))
    names, evidence = zip(*members, strict=True)
    amounts, solution = search.mix(evidence)
    shares = dict.fromkeys(sorted(names), 0.0)
    for name, amount in zip(names, amounts.tolist(), strict=True):
        shares[name] += amount / (float(amounts.sum()) or 1)
    return with_params(solution, {name: round(share, 3) for name, share in shares.items()})


# Linear discriminant analysis and logistic regression, both on a shrunk covariance.
#
# With S the covariance within classes, that is (1 - shrinkage) S + shrinkage T. The target T is the
# diagonal of S if `diagonal` is 1, and the identity times S's mean variance if it is 0.

_TOLERANCE = 1e-4
_FEW_ROWS_A_COLUMN = 4
_LEAST_CURVATURE = 0.01  # keeps the first step short where every row is already certain


@head(
    title="LDA",
    role="converged",
    grid={"diagonal": [0, 1], "shrinkage": [0.003, 0.03, 0.1, 0.2, 0.4, 0.7, 1]},
)
def lda(rows: TrainingRows, diagonal: float, shrinkage: float) -> tuple[Tensor, Tensor]:
    """Linear discriminant analysis with a shrunk covariance, in closed form."""
    axes = rows.axes(bool(diagonal))
    weight = axes.class_means / axes.shrunk(shrinkage)
    return axes.on_features(weight), rows.shares.log() - (weight * axes.class_means).sum(1) / 2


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
    if (key := ("logistic", diagonal, shrinkage)) not in rows.notes:
        rows.notes[key] = _CrossEntropy(rows, axes)
    loss = rows.notes[key]
    penalties = functional.pad(axes.shrunk(shrinkage) / inverse_penalty, (0, 1))  # none on the bias
    # Measuring each number in units of its curvature saves most of the steps.
    unit = (loss.curvature() + penalties).rsqrt()

    def penalised(found: _Evaluation) -> tuple[float, Tensor]:
        pull = found.point * penalties
        return float(found.loss + (pull * found.point).sum() / 2), (found.gradient + pull) * unit

    in_units, converged = minimise(
        lambda in_units: penalised(loss(in_units * unit)),
        loss.last.point / unit,
        _TOLERANCE,
        at_start=penalised(loss.last),
    )
    if not converged:
        rows.warnings.append(Finding("logistic_not_converged", inverse_penalty=inverse_penalty))
    solution = in_units * unit
    return axes.on_features(solution[:, :-1]), solution[:, -1]


class _Evaluation(NamedTuple):
    point: Tensor  # [classes, axes + 1]: a head, which ends in its bias
    loss: Tensor
    gradient: Tensor
    doubt: Tensor  # [classes]: the sum of p (1 - p)


class _CrossEntropy:
    """Summed over the rows. The next penalty starts from its `last` evaluation, without a pass.

    Few rows are turned to the axes once. With many, the weight is turned to the features on each
    pass instead, which needs no copy of them.
    """

    def __init__(self, rows: TrainingRows, axes: Axes) -> None:
        self.rows, self.axes = rows, axes
        self.turned: list[tuple[Tensor, Tensor]] = []
        if axes.rows is not None:
            parts = (each.split(ROWS_AT_ONCE) for each in (axes.rows, rows.labels))
            self.turned = list(zip(*parts, strict=True))
        elif len(rows) <= _FEW_ROWS_A_COLUMN * len(axes.scale):
            self.turned = [(axes.coordinates(each), labels) for each, labels in rows.batches()]
        # Without weights every row gets the class shares, so the first evaluation needs no pass.
        counts, log_shares = len(rows) * rows.shares, rows.shares.log()
        self.last = _Evaluation(
            point=functional.pad(log_shares[:, None], (len(axes.variances), 0)),
            loss=-counts @ log_shares,
            gradient=functional.pad(-counts[:, None] * axes.class_means, (0, 1)),
            doubt=counts * (1 - rows.shares),
        )

    def __call__(self, point: Tensor) -> _Evaluation:
        weight = point[:, :-1] if self.turned else self.axes.on_features(point[:, :-1])
        loss, of_weight = point.new_zeros(()), torch.zeros_like(weight)
        of_bias, doubt = point.new_zeros(2, len(point))
        for inputs, labels in self.turned or self.rows.batches():
            residuals = torch.addmm(point[:, -1:], weight, inputs.T)
            loss += overwrite_with_residuals(residuals, labels)
            of_weight.addmm_(residuals, inputs)
            of_bias += residuals.sum(1)
            sizes = residuals.abs_()  # p, or 1 - p
            doubt += sizes.addcmul_(sizes, sizes, value=-1).sum(1)
        on_axes = of_weight if self.turned else self.axes.coordinates(of_weight)
        self.last = _Evaluation(point, loss, torch.column_stack([on_axes, of_bias]), doubt)
        return self.last

    def curvature(self) -> Tensor:
        """The Hessian's diagonal, if a row's doubt had nothing to do with where it lies."""
        variances = self.axes.variances + self.rows.shares @ self.axes.class_means.square()
        doubt = self.last.doubt + _LEAST_CURVATURE
        return torch.outer(doubt, functional.pad(variances, (0, 1), value=1.0))


# L-BFGS for a smooth convex loss, with its vectors on any device.
#
# torch.optim.LBFGS takes four calls for each remembered step in every iteration, which is most of
# the time on a small problem. Here the recursion runs on the steps' inner products, on the host.

_REMEMBERED = 8
_SUFFICIENT_DECREASE = 1e-4
_MOST_HALVINGS = 20


@torch.inference_mode()
def minimise(
    loss_and_gradient: Callable[[Tensor], tuple[float, Tensor]],
    start: Tensor,
    tolerance: float,
    most_steps: int = 1000,
    at_start: tuple[float, Tensor] | None = None,
) -> tuple[Tensor, bool]:
    """Step until one promises under `tolerance` of the loss. Also says whether that was reached."""
    point, (loss, gradient) = start, at_start or loss_and_gradient(start)
    history = _History(start)
    for _ in range(most_steps):
        direction, slope = history.direction(gradient)
        if -slope <= tolerance * loss:
            return point, True
        # No loss is below 0, so no parabola with this slope has its minimum further away.
        length = min(1.0, 2 * loss / -slope)
        for _ in range(_MOST_HALVINGS):
            moved = point.add(direction, alpha=length)
            new_loss, new_gradient = loss_and_gradient(moved)
            if new_loss < loss + _SUFFICIENT_DECREASE * length * slope:
                break
            # The minimum of the parabola through what is known, within limits.
            length *= np.clip(-slope * length / 2 / (new_loss - loss - slope * length), 0.1, 0.5)
        else:
            return point, True  # what is left to gain is lost in rounding
        history.add(moved - point, new_gradient - gradient)
        point, loss, gradient = moved, new_loss, new_gradient
    return point, False


class _History:
    """The last steps and the changes of the gradient over them."""

    def __init__(self, like: Tensor) -> None:
        self._vectors = like.new_zeros(2, _REMEMBERED, like.numel())  # steps, then changes
        self._products = np.zeros((2, _REMEMBERED, _REMEMBERED))  # of those with each change
        self._order: list[int] = []  # the places in use, oldest first

    def add(self, step: Tensor, change: Tensor) -> None:
        place = self._order.pop(0) if len(self._order) == _REMEMBERED else len(self._order)
        self._vectors[0, place], self._vectors[1, place] = step.flatten(), change.flatten()
        self._products[:, :, place] = self._dots(change)
        self._products[1, place] = self._products[1, :, place]
        # A convex loss curves upwards, so anything else is rounding: start afresh.
        self._order = [*self._order, place] if self._products[0, place, place] > 0 else []

    def direction(self, gradient: Tensor) -> tuple[Tensor, float]:
        """The next step, and the loss's slope along it (Byrd, Nocedal and Schnabel's form)."""
        order, squared = self._order, float(gradient.square().sum())
        if not order:
            return -gradient, -squared
        dots = self._dots(gradient)
        across, between = self._products[:, order][:, :, order]
        scale, inverse = across[-1, -1] / between[-1, -1], np.linalg.inv(np.triu(across))
        first = inverse @ dots[0, order]
        second = np.diag(across) * first + scale * (between @ first - dots[1, order])
        shares = np.zeros_like(dots)
        shares[:, order] = inverse.T @ second, -scale * first
        mixed = gradient.new_tensor(shares.ravel()) @ self._vectors.flatten(0, 1)
        direction = mixed.view_as(gradient).add_(gradient, alpha=scale).neg_()
        return direction, -float(scale * squared + (shares * dots).sum())

    def _dots(self, vector: Tensor) -> Array:
        return torch.matmul(self._vectors, vector.flatten()).cpu().numpy().astype(np.float64)
