"""A study is one set of comparable runs. From their heads on, probes and prompts share all jobs."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product

from frozencal.config.schema import Config
from frozencal.config.sections.training import Training
from frozencal.errors import InputError
from frozencal.plan import costs
from frozencal.plan.datasets import UnavailableError
from frozencal.plan.deviations import deviations
from frozencal.plan.features import FeaturePlanner, Setting
from frozencal.plan.jobs import Cost, Job, Jobs
from frozencal.storage.files import Record

# What the analysis of a study may depend on. The rest of its description is for readers.
_ANALYSED = (
    *("id", "track", "dataset", "backbone", "protocol"),
    *("held_out", "trained_on", "folds", "miniature"),
)


@dataclass(frozen=True)
class Study:
    description: Record
    settings: Record  # of the analysis
    files: dict[str, Job]
    export: Record = field(default_factory=dict)  # what serving its heads takes
    predictions: Job | None = None


def describe(
    config: Config, setting: Setting, track: str, scored: Iterable[str], **particulars: object
) -> Record:
    """`scored` names the study's evaluation sets, some of which may be other datasets."""
    name = setting.dataset.name
    datasets = [name, *(each for each in scored if each in config.shift.test_on.get(name, []))]
    description: Record = {
        "track": track,
        "dataset": setting.dataset.name,
        "backbone": setting.backbone_name,
        "family": setting.family,
        "protocol": "",
        "held_out": "",
        "trained_on": "all",
        "folds": False,
        "miniature": bool(setting.backbone and setting.backbone.miniature),
        "datasets": datasets,
        "deviations": deviations(config, setting, track, datasets),
        **particulars,
    }
    parts = [description[key] for key in ("dataset", "backbone", "protocol", "held_out")]
    return {"id": "/".join(filter(None, parts)), **description}


def scored_sets(
    planner: FeaturePlanner, setting: Setting, *, held_out: str = "", other_datasets: bool = True
) -> dict[str, Job]:
    """The features of the test set and of each shifted set, by name."""
    dataset, shift = setting.dataset, planner.config.shift
    test: Record = {"splits": ["test"], "domains": dataset.train_domains}
    if held_out:
        test = {"splits": ["train", "val", "test"], "domains": [held_out]}
    sets = {"test": planner.features(setting, held_out or "test", test)}

    if dataset.train_domains and not held_out:
        for domain in sorted(set(dataset.domains) - set(dataset.train_domains)):
            rows = {"splits": ["test"], "domains": [domain]}
            sets[f"domain:{domain}"] = planner.features(setting, domain, rows)
    corruptions = shift.corruptions if setting.backbone else []
    for corruption, strength in product(corruptions, shift.strengths):
        name = f"{corruption}-{strength}"
        view = {"kind": "corrupted", "corruption": corruption, "strength": strength}
        sets[name] = planner.features(setting, name, test, view=view)
    for name in shift.test_on.get(dataset.name, []) if other_datasets else []:
        with suppress(UnavailableError):  # the planner lists it as not run
            target = planner.dataset(name)
            if bool(target.width) != bool(dataset.width):
                raise InputError(
                    f"shift.test_on: one of {dataset.name} and {name} holds images and the other "
                    "features. Pair datasets of one kind."
                )
            sets[name] = planner.features(setting, "test", {"splits": ["test"]}, of=target)
    return sets


def plan_study(
    planner: FeaturePlanner,
    setting: Setting,
    description: Record,
    training: Training,
    heads: list[Job],
    sets: list[Record],
    runs: int,
    selection: Job | None = None,
) -> Study:
    """Plan predictions on `sets` (see `analysis.predict`), their scores and their comparisons."""
    jobs, dataset, label = planner.jobs, setting.dataset, description["id"]
    tests = sum(entry["eval_set"] != "val" for entry in sets)
    size = (runs, dataset.sizes["val"] + tests * dataset.sizes["test"], dataset.classes)
    predictions = jobs.add(
        "predict_study",
        label,
        {"heads": heads, "sets": sets, "seeds": training.seeds},
        cost=costs.analysis(*size, stores_logits=True),
    )
    settings = analysis_settings(planner.config, training)
    arguments = {"study": _analysed(description), "settings": settings}
    cost = costs.analysis(*size)
    results = jobs.add("score_study", label, {"predictions": predictions, **arguments}, cost=cost)
    files = {"results": results} | ({"selection": selection} if selection else {})
    export = {
        "heads": heads,
        "features": sets[0]["features"],
        "weights": setting.weights,
        "options": setting.options,
        "miniature": description["miniature"],
        "normalize": setting.normalize,
    }
    files = with_comparisons(jobs, description, settings, files, cost)
    return Study(description, settings, files, export, predictions)


def with_comparisons(
    jobs: Jobs, description: Record, settings: Record, files: dict[str, Job], cost: Cost
) -> dict[str, Job]:
    arguments = {"results": files["results"], "study": _analysed(description), "settings": settings}
    compared = jobs.add("compare_study", description["id"], arguments, cost=cost)
    return files | {"significance": compared}


def analysis_settings(config: Config, training: Training) -> Record:
    return config.analysis.model_dump() | {
        "guard": config.probing.guard,
        "select_on": training.select_on,
    }


def _analysed(description: Record) -> Record:
    return {key: description[key] for key in _ANALYSED}
