"""The cells of the prompting track: zero-shot heads, learned prompts and few-shot heads."""

from dataclasses import dataclass, fields

from frozencal.config.schema import needs_no_shots
from frozencal.features import base_class_count
from frozencal.files import Record
from frozencal.heads import Run
from frozencal.plan import costs
from frozencal.plan.code_keys import method_key
from frozencal.plan.features import PLAIN, FeaturePlanner, Setting
from frozencal.plan.jobs import Job
from frozencal.prompting.methods import PromptRecipe, template_list
from frozencal.registry import Declaration, built_in

VALIDATION_SHOTS = 4


def coop_epochs(shots: int, dataset: str) -> int:
    return 50 if shots == 1 or dataset == "imagenet" else 100 if shots <= 4 else 200


@dataclass(frozen=True)
class PromptCells:
    """Plans the cells that train on some classes and domains of a setting, and their features."""

    planner: FeaturePlanner
    setting: Setting
    classes: str = "all"  # or base
    held_out: str = ""  # the domain left out

    def zero_shot(self, named: Job | None = None, *, optional: bool = False) -> Job:
        """Only the class names of `named` are read. The default does not depend on seeds."""
        assert self.setting.backbone
        config, dataset = self.planner.config, self.setting.dataset
        method = next(filter(needs_no_shots, built_in("prompt_method").values()))
        run, templates = Run(method=method.name, seed=0, shots=0), template_list(dataset.template)
        inputs = {"train": named or self.validation(0, seed=1), "weights": self.setting.weights}
        return self.planner.jobs.add(
            "prompt_cell",
            self._label(run),
            {**inputs, **_run_arguments(run), "templates": templates, "optional": optional}
            | self._tf32,
            unkeyed={"device": config.device, "memory_mb": config.memory_mb},
            cost=costs.prompt_cell(
                self.setting.backbone, dataset.classes, len(templates), False, config.memory_mb
            ),
        )

    def trained(self, method: Declaration, run: Run) -> Job:
        is_head = method.kind == "few_shot_head"
        return self._few_shot_head(method, run) if is_head else self._prompt(method, run)

    def validation(self, shots: int, seed: int) -> Job:
        wanted = self.planner.config.prompting.validation_shots
        if wanted == "all":
            return self._features("val", self._rows("val"))
        count = min(shots or VALIDATION_SHOTS, VALIDATION_SHOTS) if wanted == "auto" else wanted
        return self._features(f"val-{count}shot-seed{seed}", self._rows("val", count, seed))

    def plain_shots(self, shots: int, seed: int) -> Job:
        return self._features(f"plain-{shots}shot-seed{seed}", self._rows("train", shots, seed))

    def _prompt(self, method: Declaration, run: Run) -> Job:
        config, dataset, shots = self.planner.config, self.setting.dataset, run.shots
        assert self.setting.backbone
        assert shots
        given = {
            field.name: getattr(config.prompting, field.name) for field in fields(PromptRecipe)
        }
        if given["epochs"] == "auto":
            given["epochs"] = coop_epochs(shots, dataset.name)
        recipe = PromptRecipe(**given)
        views = min(config.prompting.views, recipe.epochs)
        view = {"kind": "augmented", "views": views, "seed": run.seed}
        rows = self._rows("train", shots, run.seed)
        train = self._features(f"{shots}shot-seed{run.seed}", rows, view)
        steps = recipe.epochs * max(1, self._class_count * shots // recipe.batch_size)
        inputs = {"train": train, "weights": self.setting.weights}
        has_fisher = bool(run.params.get("lambda1"))
        return self.planner.jobs.add(
            "prompt_cell",
            self._label(run),
            inputs | {"recipe": recipe} | self._common(run) | self._tf32,
            unkeyed={
                "plugin": method.user_file,
                "device": config.device,
                "memory_mb": config.memory_mb,
            },
            depends_on=method_key(method),
            cost=costs.prompt_cell(
                self.setting.backbone, self._class_count, steps, has_fisher, config.memory_mb
            ),
        )

    def _few_shot_head(self, method: Declaration, run: Run) -> Job:
        assert run.shots
        inputs = {
            "train": self.plain_shots(run.shots, run.seed),
            "val": self.validation(run.shots, run.seed),
            "zero_shot": self.zero_shot(),
        }
        return self.planner.jobs.add(
            "few_shot_cell",
            self._label(run),
            inputs | self._common(run),
            unkeyed={"plugin": method.user_file},
            depends_on=method_key(method),
            cost=costs.few_shot_cell(self._class_count, run.shots, self.setting.width("1L")),
        )

    @property
    def _class_count(self) -> int:
        count = self.setting.dataset.classes
        return base_class_count(count) if self.classes == "base" else count

    @property
    def _tf32(self) -> Record:
        return {"tf32": True} if self.planner.config.tf32 else {}

    def _common(self, run: Run) -> Record:
        return _run_arguments(run) | {"base_classes": self.classes == "base"}

    def _label(self, run: Run) -> str:
        scope = "-".join(filter(None, [self.classes, self.held_out]))
        values = "".join(f"-{name}_{value:g}" for name, value in run.params.items())
        return f"{self.setting.label}/{scope}/{run.method}{values}/{run.shots}shot/seed{run.seed}"

    def _rows(self, split: str, shots: int | None = None, seed: int | None = None) -> Record:
        return {
            "splits": [split],
            "exclude_domains": [self.held_out] if self.held_out else None,
            "base_classes": self.classes == "base",
            "shots": shots,
            "seed": seed,
        }

    def _features(self, name: str, rows: Record, view: Record = PLAIN) -> Job:
        name += f"-without-{self.held_out}" if self.held_out else ""
        return self.planner.features(self.setting, name, rows, view=view)


def _run_arguments(run: Run) -> Record:
    return {"method": run.method, "params": run.params, "shots": run.shots, "seed": run.seed}
