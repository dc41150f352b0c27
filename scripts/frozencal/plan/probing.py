"""The probing track: cells, selection and fit for one setting."""

import math
from itertools import product

from frozencal.config.schema import Config
from frozencal.errors import InputError
from frozencal.methods.declarations import Declaration
from frozencal.plan import costs
from frozencal.plan.code_keys import method_key
from frozencal.plan.features import FeaturePlanner, Setting
from frozencal.plan.jobs import Job
from frozencal.plan.studies import Study, describe, plan_study, scored_sets
from frozencal.probing.folds import assign_folds
from frozencal.records.recipe import Recipe
from frozencal.storage.files import Record

# Under this many images a 10% validation split has fewer than 500 and is mostly noise.
FOLDS_BELOW_ROWS = 5000


def plan_probing(
    planner: FeaturePlanner, setting: Setting, objectives: dict[str, Declaration]
) -> Study:
    config, probing, dataset = planner.config, planner.config.probing, setting.dataset
    folds = assign_folds(probing.seeds, probing.folds) if _uses_folds(config, setting) else {}
    if folds:
        train = val = planner.features(setting, "pool", {"splits": ["train", "val"]})
    else:
        train, val = (planner.features(setting, s, {"splits": [s]}) for s in ("train", "val"))
    shared = {"train": train, "val": val}
    machine = {"device": config.device, "memory_mb": config.memory_mb}

    def cost(variant: str, heads: int) -> costs.Cost:
        shape = (dataset.sizes["train"], setting.width(variant), dataset.classes)
        return costs.sweep(*shape, heads * probing.epochs, heads, config.memory_mb)

    cells: list[Job] = []
    for variant, method in product(_variants(config, setting), probing.methods):
        objective = objectives[method]
        grid = {"lr": probing.learning_rates}
        grid |= {parameter: probing.grids[method][parameter] for parameter in objective.parameters}
        cell: Record = {"variant": variant, "method": method, "grid": grid}
        cell["recipe"] = _recipe(config, [objective])
        cells += [
            planner.jobs.add(
                "probe_cell",
                f"{setting.label}/{variant}/{method}/seed{seed}",
                {**shared, **cell, "folds_of_seeds": {str(seed): folds.get(seed)}},
                unkeyed={**machine, "plugin": objective.user_file},
                depends_on=method_key(objective),
                cost=cost(variant, math.prod(map(len, grid.values()))),
            )
            for seed in probing.seeds
        ]

    selection = planner.jobs.add(
        "select_probes", setting.label, {"cells": cells, "guard": probing.guard}
    )
    user_files = {method: objectives[method].user_file for method in probing.methods}
    heads = planner.jobs.add(
        "fit_probes",
        setting.label,
        {
            **shared,
            "recipe": _recipe(config, [objectives[method] for method in probing.methods]),
            "selection": selection,
            "folds_of_seeds": {str(seed): folds.get(seed) for seed in probing.seeds},
        },
        unkeyed={**machine, "objectives": user_files},
        cost=cost("2L", 4 * len(cells)),  # heads trained apart cost more than in a stack
    )

    sets: list[Record] = [
        {"eval_set": "val", "features": val, "fold": fold, "runs": {"seed": seed}}
        for seed, fold in folds.items()
    ] or [{"eval_set": "val", "features": val}]
    scored = scored_sets(planner, setting)
    sets += [{"eval_set": name, "features": job} for name, job in scored.items()]
    description = describe(config, setting, "probing", scored, folds=bool(folds))
    return plan_study(planner, setting, description, probing, [heads], sets, len(cells), selection)


def _uses_folds(config: Config, setting: Setting) -> bool:
    saw_training_rows = setting.family == "same_domain_cnn"
    if config.probing.validation == "folds" and saw_training_rows:
        raise InputError(
            f"probing.validation: {setting.backbone_name} was trained on the rows that folds "
            'would hold out. Use "split".'
        )
    if config.probing.validation != "auto":
        return config.probing.validation == "folds"
    dataset = setting.dataset
    return not (dataset.has_own_validation or saw_training_rows or dataset.rows >= FOLDS_BELOW_ROWS)


def _variants(config: Config, setting: Setting) -> list[str]:
    variants: list[str] = [
        v for v in config.probing.variants if v == "1L" or setting.dataset.has_middle
    ]
    if not variants:
        raise InputError(
            f"probing.variants: {setting.dataset.name} has no middle features (train_mid), which "
            "2L needs. Add them, or use 1L."
        )
    return variants


def _recipe(config: Config, objectives: list[Declaration]) -> Recipe:
    """It holds only the options that these objectives read, so that others change no key."""
    fields = {"epochs", "batch_size", "patience", "weight_decay", "select_on", "detach_weights"}
    options = {option for each in objectives for option in each.options}
    return Recipe(
        **config.probing.model_dump(include=fields),
        precision=config.precision,
        options=config.probing.model_dump(include=options),
    )
