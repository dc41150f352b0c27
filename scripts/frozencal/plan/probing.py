"""The probing track: cells, selection and fit for one setting."""

import math
from itertools import product

from frozencal.config.checks import Declarations
from frozencal.config.schema import Config
from frozencal.errors import InputError
from frozencal.files import Record
from frozencal.plan.code_keys import method_key
from frozencal.plan.features import FeaturePlanner, Setting
from frozencal.plan.jobs import Cost, Job
from frozencal.plan.probing_costs import solving_cost, sweep_cost
from frozencal.plan.prompting import plan_zero_shot
from frozencal.plan.studies import PlannedStudy, describe, plan_study, scored_sets
from frozencal.probing.recipe import Conditioning, FoldsOfSeeds, Recipe, assign_folds
from frozencal.registry import Declaration

# Under this many images a 10% validation split has fewer than 500 and is mostly noise.
FOLDS_BELOW_ROWS = 5000


def plan_probing(
    planner: FeaturePlanner, setting: Setting, known: Declarations
) -> list[PlannedStudy]:
    """A study for each conditioning. They share their features and their converged heads."""
    track = _Track(planner, setting, [known[name] for name in planner.config.probing.methods])
    return [track.study(each) for each in planner.config.probing.conditioning]


class _Track:
    def __init__(
        self, planner: FeaturePlanner, setting: Setting, methods: list[Declaration]
    ) -> None:
        self.planner, self.setting, self.config = planner, setting, planner.config
        self.objectives = [each for each in methods if each.kind == "objective"]
        self.converged = [each for each in methods if each.kind == "head"]
        probing = self.config.probing
        self.uses_folds = _uses_folds(self.config, setting)
        if self.uses_folds:
            self.folds: FoldsOfSeeds = assign_folds(probing.seeds, probing.folds)
            self.train = self.val = planner.features(setting, "pool", {"splits": ["train", "val"]})
        else:
            self.folds = dict.fromkeys(probing.seeds)
            self.train = planner.features(setting, "train", {"splits": ["train"]})
            self.val = planner.features(setting, "val", {"splits": ["val"]})

    def study(self, conditioning: Conditioning) -> PlannedStudy:
        config, setting, probing = self.config, self.setting, self.config.probing
        scored, variants = scored_sets(self.planner, setting), _variants(config, setting)
        named = conditioning if len(probing.conditioning) > 1 else ""
        study = describe(
            config, setting, "probing", scored, folds=self.uses_folds, conditioning=named
        )
        swept = [
            self._swept_cell(variant, objective, seed, conditioning)
            for variant, objective, seed in product(variants, self.objectives, probing.seeds)
        ]
        solved = [self._solved_cell(*each) for each in product(variants, self.converged)]
        selection = self.planner.jobs.add(
            "select_probes", study.id, {"cells": swept + solved, "guard": probing.guard}
        )
        recipe = _recipe(config, self.objectives, conditioning)
        heads = self._add(
            "fit_probes",
            study.id,
            {"recipe": recipe, "selection": selection, "converged_cells": solved},
            probing.seeds,
            unkeyed={"objectives": {each.name: each.user_file for each in self.objectives}},
            depends_on=None,
            # Heads trained apart cost more than in a stack.
            cost=sweep_cost(config, setting, "2L", 4 * len(swept), conditioning),
        )

        sets: list[Record] = [{"eval_set": "val", "features": self.val}]
        if self.uses_folds:
            sets = [sets[0] | {"fold": fold, "runs": {"seed": s}} for s, fold in self.folds.items()]
        sets += [{"eval_set": name, "features": job} for name, job in scored.items()]
        runs, training = len(swept) + len(solved) * len(probing.seeds), [{"features": self.train}]
        return plan_study(
            self.planner, setting, study, probing, [heads], sets, runs, selection, training
        )

    def _swept_cell(
        self, variant: str, objective: Declaration, seed: int, conditioning: Conditioning
    ) -> Job:
        probing, name = self.config.probing, objective.name
        grid = {"lr": probing.learning_rates}
        grid |= {parameter: probing.grids[name][parameter] for parameter in objective.parameters}
        recipe = _recipe(self.config, [objective], conditioning)
        configurations = math.prod(map(len, grid.values()))
        features = variant if conditioning == "raw" else f"{variant}-{conditioning}"
        return self._add(
            "probe_cell",
            f"{self.setting.label}/{features}/{name}/seed{seed}",
            {"variant": variant, "method": name, "grid": grid, "recipe": recipe},
            [seed],
            unkeyed={"plugin": objective.user_file},
            depends_on=method_key(objective),
            cost=sweep_cost(self.config, self.setting, variant, configurations, conditioning),
        )

    def _solved_cell(self, variant: str, head: Declaration) -> Job:
        probing = self.config.probing
        cell: Record = {"variant": variant, "method": head.name}
        cell["grid"] = probing.grids.get(head.name, {})
        if head.method.mixes:
            cell["zero_shot"] = plan_zero_shot(self.planner, self.setting, named=self.train)
        return self._add(
            "probe_cell",
            f"{self.setting.label}/{variant}/{head.name}/all_seeds",
            cell,
            probing.seeds,
            unkeyed={"plugin": head.user_file},
            depends_on=method_key(head),
            cost=solving_cost(self.config, self.setting, variant, len(set(self.folds.values()))),
        )

    def _add(
        self,
        rule: str,
        label: str,
        arguments: Record,
        seeds: list[int],
        *,
        unkeyed: Record,
        depends_on: str | None,
        cost: Cost,
    ) -> Job:
        """Plan a job that trains on the setting's features."""
        config = self.config
        shared: Record = {"train": self.train, "val": self.val}
        shared["folds_of_seeds"] = {str(seed): self.folds[seed] for seed in seeds}
        shared |= {"tf32": True} if config.tf32 else {}
        machine = {"device": config.device, "memory_mb": config.memory_mb}
        return self.planner.jobs.add(
            rule,
            label,
            shared | arguments,
            unkeyed=machine | unkeyed,
            depends_on=depends_on,
            cost=cost,
        )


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


def _recipe(config: Config, objectives: list[Declaration], conditioning: Conditioning) -> Recipe:
    """It holds only the options that these objectives read, so that others change no key."""
    fields = {"epochs", "batch_size", "patience", "weight_decay", "select_on", "detach_weights"}
    options = {option for each in objectives for option in each.options}
    return Recipe(
        **config.probing.model_dump(include=fields),
        guard_accuracy=config.probing.guard != "twice_chance",
        conditioning=conditioning,
        precision=config.precision,
        options=config.probing.model_dump(include=options),
    )
