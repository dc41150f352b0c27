"""The audit of a study's data, and the thumbnails that the report shows with it."""

import math
from collections.abc import Sequence

from frozencal.files import Record
from frozencal.plan import costs
from frozencal.plan.features import FeaturePlanner, Setting
from frozencal.plan.jobs import Cost, Job


def plan_audit(
    planner: FeaturePlanner,
    setting: Setting,
    model: Job,
    train: Sequence[Record],
    val: Sequence[Record],
    test: Job,
) -> dict[str, Job]:
    """The study's further files, by kind. `train` and `val` are the sets that `model` got."""
    config, dataset, label = planner.config, setting.dataset, model.label
    if dataset.holds_predictions:  # logits cannot tell which images are alike
        return {}
    sets = {"train": train, "val": val, "test": test}
    audit = planner.jobs.add(
        "audit_data",
        label,
        {"model": model, **sets, "bins": config.analysis.bins},
        unkeyed={"plugins": model.arguments["plugins"]},  # the model's calibrator may be one
        cost=_cost(setting),
    )
    if not (config.thumbnails and setting.backbone):
        return {"audit": audit}
    arguments = {"audit": audit, "manifest": dataset.manifest}
    cost = Cost(seconds=3, memory_mb=1500 + dataset.rows / 1000)
    thumbnails = planner.jobs.add("make_thumbnails", label, arguments, cost=cost)
    return {"audit": audit, "thumbnails": thumbnails}


def _cost(setting: Setting) -> Cost:
    dataset, width = setting.dataset, setting.width("1L")
    # An image meets the whitening, the class means, the model's reference and the searches.
    products_an_image = width + 9 * dataset.classes + 2048 + 10 * math.sqrt(dataset.rows)
    held_out_logits = (dataset.rows - dataset.sizes["train"]) * dataset.classes
    floats = 3 * dataset.rows * width + 5 * width**2 + 8 * held_out_logits
    return Cost(
        flops=2 * dataset.rows * width * products_an_image,
        seconds=3,
        memory_mb=1000 + 4 * floats / costs.MB,
    )
