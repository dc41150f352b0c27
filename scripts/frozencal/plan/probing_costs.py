"""Rough needs of the jobs that train probes."""

from dataclasses import replace

from frozencal.config.schema import Config
from frozencal.plan import costs
from frozencal.plan.features import Setting
from frozencal.plan.jobs import Cost
from frozencal.probing.recipe import Conditioning

_SOLVER_PASSES = 100  # over the rows, for a usual path of logistic regression


def sweep_cost(
    config: Config, setting: Setting, variant: str, heads: int, conditioning: Conditioning
) -> Cost:
    rows, width, classes = _shape(setting, variant)
    cost = costs.sweep(rows, width, classes, heads * config.probing.epochs, heads, config.memory_mb)
    copied = rows + setting.dataset.sizes["val"] if conditioning != "raw" else 0
    return replace(cost, memory_mb=cost.memory_mb + copied * width * 4 / costs.MB)


def solving_cost(config: Config, setting: Setting, variant: str, folds: int) -> Cost:
    rows, width, classes = _shape(setting, variant)
    cost = costs.sweep(rows, width, classes, folds * _SOLVER_PASSES, 2 * folds, config.memory_mb)
    decompositions = folds * (2 * rows * width**2 + 40 * min(rows, width) ** 3)
    kept_mb = min(config.memory_mb / 2, folds * rows * width * 4 / costs.MB)
    axes_mb = folds * 7 * min(rows, width) * width * 4 / costs.MB
    megabytes = cost.memory_mb + kept_mb + axes_mb
    return replace(cost, flops=cost.flops + decompositions, memory_mb=megabytes)


def _shape(setting: Setting, variant: str) -> tuple[int, int, int]:
    return setting.dataset.sizes["train"], setting.width(variant), setting.dataset.classes
