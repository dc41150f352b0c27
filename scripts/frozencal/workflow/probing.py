"""The probing track: cells, selection and fit for one setting."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING

from frozencal.config.checks import Declarations
from frozencal.config.schema import Config
from frozencal.errors import InputError
from frozencal.features import read_features
from frozencal.heads import Heads, read_heads, write_heads
from frozencal.probing.recipe import Conditioning, FoldsOfSeeds, Grid, Recipe, assign_folds
from frozencal.registry import Declaration
from frozencal.workflow.code_keys import method_key
from frozencal.workflow.costs import MB, TORCH_MB
from frozencal.workflow.jobs import Cost, Output, Stage, Unkeyed, keys_for
from frozencal.workflow.prompting import plan_zero_shot

if TYPE_CHECKING:  # they import pandas and SciPy, for which a cell that starts cold would wait
    from frozencal.workflow.analysis import PlannedStudy
    from frozencal.workflow.features import FeaturePlanner, Setting


@dataclass(frozen=True, kw_only=True)
class _Training(Stage):
    train: str
    val: str
    folds_of_seeds: FoldsOfSeeds
    tf32: bool = False
    device: Unkeyed[str] = "auto"
    memory_mb: Unkeyed[float] = 2000


@dataclass(frozen=True, kw_only=True)
class ProbeCell(_Training):
    """Train one method's whole grid, and write its validation scores."""

    writes = "results/cache/cells/{job}.parquet"

    variant: str
    method: str
    grid: Grid
    recipe: Recipe | None = None  # for an objective
    zero_shot: str | None = None  # a heads file, for a head that mixes
    plugin: Unkeyed[str | None] = None  # the method's code enters the key, wherever it lies

    def run(self, output: str) -> None:
        from frozencal.devices import pick_device, repeatable
        from frozencal.probing.search import Solver
        from frozencal.probing.selection import write_cell
        from frozencal.probing.training import find_method, solve_cells, sweep_cell

        found = find_method(self.method, self.plugin)
        sets = read_features(self.train), read_features(self.val)
        with repeatable(pick_device(self.device), self.tf32) as place:
            if isinstance(found, Solver):
                from_names = read_heads(self.zero_shot) if self.zero_shot else Heads([], [])
                (cell,) = solve_cells(
                    *sets,
                    {found: self.grid},
                    variant=self.variant,
                    folds_of_seeds=self.folds_of_seeds,
                    zero_shot=from_names.heads[0].weight if from_names.heads else None,
                    device=place,
                    memory_mb=self.memory_mb,
                )
                cell = replace(cell, warnings=[*cell.warnings, *from_names.warnings])
            else:
                ((seed, fold),) = self.folds_of_seeds.items()
                cell = sweep_cell(
                    *sets,
                    found,
                    variant=self.variant,
                    seed=seed,
                    fold=fold,
                    grid=self.grid,
                    recipe=self.recipe or Recipe(),
                    device=place,
                    memory_mb=self.memory_mb,
                )
        write_cell(output, cell)
        print(
            f"{len(cell.trials)} configurations, {sum(t.epochs_run for t in cell.trials)} epochs "
            f"in all, {sum(t.diverged for t in cell.trials)} diverged, on {place}"
        )


@dataclass(frozen=True, kw_only=True)
class SelectProbes(Stage):
    """Choose each method's configuration on validation scores."""

    writes = "results/cache/selections/{job}.json"

    cells: Sequence[str]
    guard: str

    def run(self, output: str) -> None:
        from frozencal.probing.selection import read_cell, select_configurations, write_selection

        write_selection(output, select_configurations(map(read_cell, self.cells), self.guard))


@dataclass(frozen=True, kw_only=True)
class FitProbes(_Training):
    """Retrain the objectives' chosen configurations, and gather all chosen heads in one file."""

    writes = "results/cache/probes/{job}.safetensors"

    selection: str
    recipe: Recipe
    converged_cells: Sequence[str] = ()
    # The user's file of each, or None if it is built in. Their code is in the selection's key.
    objectives: Unkeyed[Mapping[str, str | None]]

    def run(self, output: str) -> None:
        from frozencal.devices import pick_device, repeatable
        from frozencal.probing.objectives import load_objective
        from frozencal.probing.selection import read_cell, read_selection
        from frozencal.probing.training import fit_selected

        with repeatable(pick_device(self.device), self.tf32) as place:
            trained = fit_selected(
                read_features(self.train),
                read_features(self.val),
                read_selection(self.selection),
                {name: load_objective(name, plugin) for name, plugin in self.objectives.items()},
                kept=[head for path in self.converged_cells for head in read_cell(path).heads],
                folds_of_seeds=self.folds_of_seeds,
                recipe=self.recipe,
                device=place,
                memory_mb=self.memory_mb,
            )
        write_heads(output, trained)
        print(f"{len(trained.heads)} heads, on {place}")


# Planning

# Every other key of `probing` is a field of the `Recipe`.
_READ_BY_THE_PLANNER = {
    *("settings", "methods", "variants", "seeds", "grids", "learning_rates"),
    *("validation", "folds", "guard"),
    *("cmp_form", "fisher_scale"),  # options, which only the objectives that name them get
}
_WITH_VALIDATION = 1.5  # rows held for each training row; few datasets validate on more
_SOLVER_PASSES = 100  # over the rows, for a usual path of logistic regression


def plan_probing(
    planner: "FeaturePlanner", setting: "Setting", known: Declarations
) -> list["PlannedStudy"]:
    """A study for each conditioning. They share their features and their converged heads."""
    track = _Track(planner, setting, [known[name] for name in planner.config.probing.methods])
    return [track.study(each) for each in planner.config.probing.conditioning]


class _Track:
    def __init__(
        self, planner: "FeaturePlanner", setting: "Setting", methods: list[Declaration]
    ) -> None:
        self.planner, self.setting, self.config = planner, setting, planner.config
        self.methods = methods
        self.objectives = [each for each in methods if each.kind == "objective"]
        self.converged = [each for each in methods if each.kind == "head"]
        probing = self.config.probing
        self.uses_folds = _uses_folds(self.config, setting)
        if self.uses_folds:
            self.folds: FoldsOfSeeds = assign_folds(probing.seeds, probing.folds)
            self.train = self.val = planner.split(setting, "pool")
        else:
            self.folds = dict.fromkeys(probing.seeds)
            self.train, self.val = planner.split(setting, "train"), planner.split(setting, "val")

    def study(self, conditioning: Conditioning) -> "PlannedStudy":
        from frozencal.workflow.analysis import (
            StoredSet,
            Trained,
            describe,
            plan_study,
            scored_sets,
        )

        config, setting, probing = self.config, self.setting, self.config.probing
        scored, variants = scored_sets(self.planner, setting), _variants(config, setting)
        study = replace(
            describe(config, setting, "probing", scored, [each.method for each in self.methods]),
            folds=self.uses_folds,
            conditioning=conditioning if len(probing.conditioning) > 1 else "",
        )
        swept = [
            self._swept_cell(variant, objective, seed, conditioning)
            for variant, objective, seed in product(variants, self.objectives, probing.seeds)
        ]
        solved = [self._solved_cell(*each) for each in product(variants, self.converged)]
        jobs = self.planner.jobs
        selection = jobs.add(study.id, SelectProbes(cells=swept + solved, guard=probing.guard))
        fit = FitProbes(
            train=self.train,
            val=self.val,
            selection=selection,
            converged_cells=solved,
            objectives={each.name: each.user_file for each in self.objectives},
            folds_of_seeds=self.folds,
            recipe=_recipe(config, self.objectives, conditioning),
            tf32=config.tf32,
            device=config.device,
            memory_mb=config.memory_mb,
        )
        # Heads trained apart cost more than in a stack.
        heads = jobs.add(study.id, fit, self._sweep_cost("2L", 4 * len(swept), conditioning))

        val = [StoredSet(eval_set="val", features=self.val)]
        if self.uses_folds:
            val = [replace(val[0], fold=f, runs={"seed": seed}) for seed, f in self.folds.items()]
        trained = Trained(
            setting=setting,
            heads=[heads],
            seeds=probing.seeds,
            runs=len(swept) + len(solved) * len(probing.seeds),
            train=[StoredSet(features=self.train)],
            val=val,
            tests=[StoredSet(eval_set=name, features=file) for name, file in scored.items()],
        )
        return plan_study(self.planner, study, trained, selection)

    def _swept_cell(
        self, variant: str, objective: Declaration, seed: int, conditioning: Conditioning
    ) -> Output:
        probing, name = self.config.probing, objective.name
        grid = {"lr": probing.learning_rates}
        grid |= {parameter: probing.grids[name][parameter] for parameter in objective.parameters}
        recipe = _recipe(self.config, [objective], conditioning)
        features = variant if conditioning == "raw" else f"{variant}-{conditioning}"
        return self.planner.jobs.add(
            f"{self.setting.label}/{features}/{name}/seed{seed}",
            replace(self._cell(variant, objective, grid, [seed]), recipe=recipe),
            self._sweep_cost(variant, math.prod(map(len, grid.values())), conditioning),
            also_keyed=method_key(objective),
        )

    def _solved_cell(self, variant: str, head: Declaration) -> Output:
        probing = self.config.probing
        cell = self._cell(variant, head, probing.grids.get(head.name, {}), probing.seeds)
        if head.method.mixes:
            cell = replace(cell, zero_shot=plan_zero_shot(self.planner, self.setting, self.train))
        label = f"{self.setting.label}/{variant}/{head.name}/all_seeds"
        cost = self._solving_cost(variant, len(set(self.folds.values())))
        return self.planner.jobs.add(label, cell, cost, also_keyed=method_key(head))

    def _cell(self, variant: str, method: Declaration, grid: Grid, seeds: list[int]) -> ProbeCell:
        return ProbeCell(
            train=self.train,
            val=self.val,
            variant=variant,
            method=method.name,
            plugin=method.user_file,
            grid=grid,
            folds_of_seeds={seed: self.folds[seed] for seed in seeds},
            tf32=self.config.tf32,
            device=self.config.device,
            memory_mb=self.config.memory_mb,
        )

    def _sweep_cost(self, variant: str, heads: int, conditioning: Conditioning) -> Cost:
        rows, width, classes = self._shape(variant)
        epochs, budget = self.config.probing.epochs, self.config.memory_mb
        cost = sweep_cost(rows, width, classes, heads * epochs, heads, budget)
        copied = rows + self.setting.dataset.sizes["val"] if conditioning != "raw" else 0
        flops, megabytes = _axes_cost(rows, width, count=int(conditioning == "whiten"))
        megabytes += cost.memory_mb + copied * width * 4 / MB
        return replace(cost, flops=cost.flops + flops, memory_mb=megabytes)

    def _solving_cost(self, variant: str, folds: int) -> Cost:
        (rows, width, classes), budget = self._shape(variant), self.config.memory_mb
        cost = sweep_cost(rows, width, classes, folds * _SOLVER_PASSES, 2 * folds, budget)
        passes = cost.flops * min(1, rows / width)  # few rows are solved within their span
        flops, axes_mb = _axes_cost(rows, width, 2 * folds)
        kept_mb = min(budget / 2, folds * rows * width * 4 / MB)
        return replace(cost, flops=passes + flops, memory_mb=cost.memory_mb + kept_mb + axes_mb)

    def _shape(self, variant: str) -> tuple[int, int, int]:
        dataset = self.setting.dataset
        return dataset.sizes["train"], self.setting.width(variant), dataset.classes


def _axes_cost(rows: int, width: int, count: int) -> tuple[float, float]:
    """The FLOPs and megabytes of decomposing so many covariances in turn, and keeping them."""
    side = min(rows, width)
    kept, passing = side * (width + 3 * side), side * (3 * width + 10 * side)
    flops = count * (2 * rows * width * side + 20 * side**3)
    return flops, (count * kept + bool(count) * passing) * 4 / MB


def _uses_folds(config: Config, setting: "Setting") -> bool:
    saw_training_rows = setting.family == "same_domain_cnn"
    if config.probing.validation == "folds" and saw_training_rows:
        raise InputError(
            f"probing.validation: {setting.backbone_name} was trained on the rows that folds "
            'would hold out. Use "split".'
        )
    if config.probing.validation != "auto":
        return config.probing.validation == "folds"
    return setting.dataset.prefers_folds and not saw_training_rows


def _variants(config: Config, setting: "Setting") -> list[str]:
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
    options = {option for each in objectives for option in each.options}
    keys = keys_for(Recipe, config.probing, _READ_BY_THE_PLANNER)
    keys["conditioning"] = conditioning  # one of those listed
    return Recipe(
        **keys,
        guard_accuracy=config.probing.guard != "twice_chance",
        precision=config.precision,
        options=config.probing.model_dump(include=options),
    )


def sweep_cost(
    rows: int, width: int, classes: int, head_epochs: int, heads: int, budget: int
) -> Cost:
    per_logit = 4 * width + 100  # two matrix products, and the loss
    stack_mb = min(budget, 100 + heads * classes * (6 * width + 4096) * 4 / MB)
    return Cost(
        flops=rows * classes * head_epochs * per_logit,
        seconds=1,
        memory_mb=TORCH_MB + _WITH_VALIDATION * rows * width * 4 / MB + stack_mb,
        gpu_shares=1,
    )
