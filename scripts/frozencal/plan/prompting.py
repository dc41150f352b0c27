"""The prompting track: the cells of one protocol on one setting."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from frozencal.config.protocols import ResolvedProtocol
from frozencal.errors import InputError
from frozencal.methods.declarations import Declaration
from frozencal.plan import costs
from frozencal.plan.code_keys import method_key
from frozencal.plan.features import PLAIN, FeaturePlanner, Setting
from frozencal.plan.jobs import Job
from frozencal.plan.studies import Study, describe, plan_study, scored_sets
from frozencal.records.features import base_class_count
from frozencal.storage.files import Record

_RECIPE = {
    *("context_length", "context_words", "class_specific", "name_position", "loss"),
    *("batch_size", "learning_rate", "detach_weights", "cmp_form", "fisher_scale"),
}
VALIDATION_SHOTS = 4


def plan_prompting(
    planner: FeaturePlanner,
    setting: Setting,
    protocol: ResolvedProtocol,
    objectives: dict[str, Declaration],
) -> list[Study]:
    dataset, shift = setting.dataset, planner.config.shift
    held_out = [""]
    if protocol.name == "leave_one_domain_out":
        held_out = dataset.domains
        if len(held_out) < 2 or dataset.train_domains:
            raise InputError(
                f"prompting.protocols: leave_one_domain_out needs {dataset.name} to have two or "
                "more domains and no train_domains. For DOMAIN/CLASS folders, set domain_folders."
            )
    has_shift = shift.test_on.get(dataset.name) or shift.corruptions or dataset.train_domains
    if protocol.name == "shift" and not has_shift:
        raise InputError(
            f"prompting.protocols: shift has nothing to test {dataset.name} on. "
            "Set shift.test_on or shift.corruptions."
        )
    return [_Study(planner, setting, protocol, objectives, domain).plan() for domain in held_out]


def coop_epochs(shots: int, dataset: str) -> int:
    return 50 if shots == 1 or dataset == "imagenet" else 100 if shots <= 4 else 200


@dataclass(frozen=True)
class _Study:
    planner: FeaturePlanner
    setting: Setting
    protocol: ResolvedProtocol
    objectives: dict[str, Declaration]
    held_out: str

    def plan(self) -> Study:
        config, protocol = self.planner.config, self.protocol
        seeds = config.prompting.seeds
        trained = [method for method in protocol.methods if method != "zero_shot"]
        shot_counts = [shots for shots in protocol.shots if shots and trained]
        cells = [
            self._cell(method, params, shots, seed)
            for method, shots, seed in product(trained, shot_counts, seeds)
            for params in self._grid(method)
        ]
        if "zero_shot" in protocol.methods:
            cells.append(self._zero_shot())
            shot_counts.insert(0, 0)

        sets: list[Record] = [
            {
                "eval_set": "val",
                "subset": protocol.classes,
                "features": self._validation(shots, seed),
                "runs": {"shots": shots, "seed": seed},
            }
            for shots, seed in product(shot_counts, seeds)
        ]
        # Other datasets are costly, so a protocol of their own keeps them from the rest.
        others = protocol.name == "shift" or "shift" not in config.prompting.protocols
        scored = scored_sets(
            self.planner, self.setting, held_out=self.held_out, other_datasets=others
        )
        sets += [
            {"eval_set": name, "subset": subset, "features": features}
            for name, features in scored.items()
            for subset in (["base", "new"] if protocol.classes == "base" else ["all"])
        ]
        description = describe(
            config,
            self.setting,
            "prompting",
            scored,
            protocol=protocol.name,
            held_out=self.held_out,
            trained_on=protocol.classes,
        )
        return plan_study(
            self.planner, self.setting, description, config.prompting, cells, sets, len(cells)
        )

    def _grid(self, method: str) -> Iterator[Record]:
        if self.objectives[method].kind == "prompt_method":
            grid = {
                name: getattr(self.protocol, name) for name in self.objectives[method].parameters
            }
        else:
            grids = self.planner.config.prompting.grids
            grid = {name: grids[method][name] for name in self.objectives[method].parameters}
        return (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))

    def _rows(self, split: str, shots: int | None = None, seed: int | None = None) -> Record:
        return {
            "splits": [split],
            "exclude_domains": [self.held_out] if self.held_out else None,
            "base_classes": self.protocol.classes == "base",
            "shots": shots,
            "seed": seed,
        }

    def _features(self, name: str, rows: Record, view: Record = PLAIN) -> Job:
        name += f"-without-{self.held_out}" if self.held_out else ""
        return self.planner.features(self.setting, name, rows, view=view)

    def _validation(self, shots: int, seed: int) -> Job:
        wanted = self.planner.config.prompting.validation_shots
        if wanted == "all":
            return self._features("val", self._rows("val"))
        count = min(shots or VALIDATION_SHOTS, VALIDATION_SHOTS) if wanted == "auto" else wanted
        rows = self._rows("val", count, seed)
        return self._features(f"val-{count}shot-seed{seed}", rows)

    def _zero_shot(self) -> Job:
        # It reads only class names, so any features will do that a change of seeds leaves alone.
        names = self._validation(0, seed=1)
        return self._add_cell(
            "zero_shot", names, {}, 0, 0, {"template": self.setting.dataset.template}
        )

    def _cell(self, method: str, params: Record, shots: int, seed: int) -> Job:
        prompting = self.planner.config.prompting
        epochs = prompting.epochs
        epochs = coop_epochs(shots, self.setting.dataset.name) if epochs == "auto" else epochs
        view = {"kind": "augmented", "views": min(prompting.views, epochs), "seed": seed}
        rows = self._rows("train", shots, seed)
        train = self._features(f"{shots}shot-seed{seed}", rows, view)
        recipe = prompting.model_dump(include=_RECIPE) | {"epochs": epochs}
        return self._add_cell(method, train, params, shots, seed, recipe)

    def _add_cell(
        self, method: str, train: Job, params: Record, shots: int, seed: int, recipe: Record
    ) -> Job:
        config, setting, base = self.planner.config, self.setting, self.protocol.classes == "base"
        assert setting.backbone
        objective = self.objectives[method]
        classes = base_class_count(setting.dataset.classes) if base else setting.dataset.classes
        steps = recipe.get("epochs", 1) * max(1, classes * shots // config.prompting.batch_size)
        scope = "-".join(filter(None, [self.protocol.classes, self.held_out]))
        values = "".join(f"-{name}_{value:g}" for name, value in params.items())
        cell = {"method": method, "params": params, "shots": shots, "seed": seed, "recipe": recipe}
        return self.planner.jobs.add(
            "prompt_cell",
            f"{setting.label}/{scope}/{method}{values}/{shots}shot/seed{seed}",
            {"train": train, "weights": setting.weights, "base_classes": base, **cell},
            unkeyed={
                "objective_file": objective.user_file,
                "device": config.device,
                "memory_mb": config.memory_mb,
            },
            depends_on=method_key(objective),
            cost=costs.prompt_cell(
                setting.backbone, classes, steps, "lambda1" in params, config.memory_mb
            ),
        )
