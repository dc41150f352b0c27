"""The prompting track: zero-shot heads, learned prompts and few-shot heads for one protocol."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from frozencal.config.checks import Declarations
from frozencal.config.schema import Prompting, ResolvedProtocol, needs_no_shots
from frozencal.errors import InputError
from frozencal.features import base_class_count, read_features
from frozencal.files import atomic, require_unchanged, write_text
from frozencal.findings import Finding
from frozencal.heads import Head, Heads, Run, read_heads, write_heads
from frozencal.prompting.methods import (
    PROMPT_METHODS,
    MiniatureRecipe,
    PromptRecipe,
    penalties_of,
    template_list,
)
from frozencal.registry import Declaration, built_in, load_plugins
from frozencal.workflow.code_keys import STORAGE, method_key
from frozencal.workflow.costs import MB, TORCH_MB, network
from frozencal.workflow.jobs import Cost, Output, Stage, Unkeyed, field_names, keys_for

if TYPE_CHECKING:  # they import pandas and SciPy, for which a cell that starts cold would wait
    from frozencal.workflow.analysis import PlannedStudy
    from frozencal.workflow.features import FeaturePlanner, Setting


@dataclass(frozen=True, kw_only=True)
class TrainMiniature(Stage):
    """Train the demo's miniature CLIP, and save it as an ordinary open_clip folder."""

    writes = "results/cache/miniatures/{job}"
    code_left_out = STORAGE

    manifest: str
    tower_weights: str
    template: str | list[str]
    recipe: MiniatureRecipe
    device: Unkeyed[str] = "auto"
    threads: Unkeyed[int] = 1

    def run(self, output: str) -> None:
        import torch
        from safetensors.torch import save_file

        from frozencal.backbones.weights import read_weights
        from frozencal.data.manifest import read_manifest
        from frozencal.prompting.miniature import train_miniature

        torch.set_num_threads(self.threads)
        captioned, tower = read_manifest(self.manifest), read_weights(self.tower_weights)
        templates = template_list(self.template)
        miniature = train_miniature(captioned, tower, templates, self.recipe, self.device)
        with atomic(Path(output, "open_clip_model.safetensors")) as partial:
            save_file(miniature.state, partial)
        config = json.dumps(miniature.config, indent=1) + "\n"
        write_text(Path(output, "open_clip_config.json"), config)


@dataclass(frozen=True, kw_only=True)
class _Cell(Stage):
    train: str
    method: str
    params: Mapping[str, float]
    shots: int
    seed: int
    base_classes: bool = False
    plugin: Unkeyed[str | None] = None  # the method's code enters the key, wherever it lies

    def start(self) -> Run:
        """Load the method, and describe this run of it."""
        if self.plugin:
            load_plugins([self.plugin])
            require_unchanged(self.plugin)
        return Run(method=self.method, seed=self.seed, shots=self.shots, params=self.params)


@dataclass(frozen=True, kw_only=True)
class PromptCell(_Cell):
    """Turn the class names into a head, by a written prompt or by a learned one."""

    writes = "results/cache/prompts/{job}.safetensors"

    weights: str
    recipe: PromptRecipe | None = None  # to learn a prompt from `train`
    templates: Sequence[str] = ()  # or else these, and only the class names of `train`
    optional: bool = False  # a head that the backbone or the names do not allow is left out
    tf32: bool = False
    device: Unkeyed[str] = "auto"
    memory_mb: Unkeyed[float] = 2000

    def run(self, output: str) -> None:
        from frozencal.backbones.weights import read_weights
        from frozencal.devices import pick_device, repeatable
        from frozencal.probing.objectives import load_objective
        from frozencal.prompting.coop import tune_prompt
        from frozencal.prompting.prompts import DivergedError, load_text_tower, zero_shot_head

        features, run, method = read_features(self.train), self.start(), self.method
        place = pick_device(self.device)

        @repeatable(place, self.tf32)
        def make_head() -> Head:
            tower = load_text_tower(read_weights(self.weights), place)
            if self.recipe is None:
                names = features.class_names
                return zero_shot_head(tower, names, self.templates, run, self.memory_mb)
            objective = None if method in PROMPT_METHODS else load_objective(method, self.plugin)
            return tune_prompt(
                tower, features, run, self.recipe,
                base_classes=self.base_classes, objective=objective, memory_mb=self.memory_mb,
            )  # fmt: skip

        heads, warnings = [], list(features.warnings)
        try:
            heads.append(make_head())
        except DivergedError as error:
            which = {"method": method, "shots": self.shots, "seed": self.seed}
            warnings.append(Finding("prompt_diverged", **which, cause=str(error)))
        except InputError as error:
            if not self.optional:
                raise
            warnings.append(Finding("blend_without_names", cause=str(error)))
        write_heads(output, Heads(heads, features.examples.classes, warnings))


@dataclass(frozen=True, kw_only=True)
class FewShotCell(_Cell):
    """Fit a head to the shots and the class names' text vectors."""

    writes = "results/cache/few_shot_heads/{job}.safetensors"

    val: str
    zero_shot: str

    def run(self, output: str) -> None:
        from frozencal.few_shot.registry import fit_few_shot_head

        run, text = self.start(), read_heads(self.zero_shot)
        features, validation = read_features(self.train), read_features(self.val)
        heads = [  # none, if the text vectors were not finite
            fit_few_shot_head(head, features, validation, run, base_classes=self.base_classes)
            for head in text.heads
        ]
        write_heads(output, Heads(heads, text.classes, [*features.warnings, *text.warnings]))


# Planning

VALIDATION_SHOTS = 4
# Every other key of `prompting` is a field of the `PromptRecipe`.
_READ_BY_THE_PLANNER = {
    *field_names(ResolvedProtocol),
    *("protocols", "seeds", "grids", "views", "validation_shots", "select_on"),
}
_TEXT_FLOPS_PER_TOKEN = 1.5e8  # CLIP's text tower, forward and back, without weight gradients
_TOKENS_PER_NAME = 4
_STEP_SECONDS = 0.02  # of calling the tower's many small kernels, however few the classes
_FEW_SHOT_EPOCHS = 300
_SIGLIP_FLOPS_PER_NAME = 64 * 3.4e8  # its prompts are padded to 64 tokens, and share none


def plan_prompting(
    planner: "FeaturePlanner", setting: "Setting", protocol: ResolvedProtocol, methods: Declarations
) -> list["PlannedStudy"]:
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
    chosen = [methods[name] for name in protocol.methods]
    scopes = (_Cells(planner, setting, protocol.classes, domain) for domain in held_out)
    return [cells.study(protocol, chosen) for cells in scopes]


def plan_zero_shot(planner: "FeaturePlanner", setting: "Setting", named: Output) -> Output | None:
    """The zero-shot head of a setting that may have a text tower, for probes to blend in.

    `named` is any features file of the dataset: only its class names are read. The heads file is
    empty if the weights turn out to hold no text tower that can be run.
    """
    if setting.backbone is None or not setting.backbone.may_have_text_tower:
        return None
    return _Cells(planner, setting).zero_shot(named, optional=True)


def coop_epochs(shots: int, dataset: str) -> int:
    return 50 if shots == 1 or dataset == "imagenet" else 100 if shots <= 4 else 200


@dataclass(frozen=True)
class _Cells:
    """Plans the cells that train on some classes and domains of a setting, and their features."""

    planner: "FeaturePlanner"
    setting: "Setting"
    classes: str = "all"  # or base
    held_out: str = ""  # the domain left out

    def study(self, protocol: ResolvedProtocol, methods: list[Declaration]) -> "PlannedStudy":
        from frozencal.workflow.analysis import (
            StoredSet,
            Trained,
            describe,
            plan_study,
            scored_sets,
        )

        planner, setting, config = self.planner, self.setting, self.planner.config
        seeds = config.prompting.seeds
        trained = [method for method in methods if not needs_no_shots(method)]
        shot_counts = [shots for shots in protocol.shots if shots and trained]
        heads = [
            (self._few_shot_head if method.kind == "few_shot_head" else self._prompt)(
                method, params, shots, seed
            )
            for method, shots, seed in product(trained, shot_counts, seeds)
            for params in _grid(method, protocol, config.prompting)
        ]
        if len(trained) < len(methods):
            heads.append(self.zero_shot())
            shot_counts.insert(0, 0)

        val = [
            StoredSet(
                eval_set="val",
                subset=self.classes,
                features=self._validation(shots, seed),
                runs={"shots": shots, "seed": seed},
            )
            for shots, seed in product(shot_counts, seeds)
        ]
        # Other datasets are costly, so a protocol of their own keeps them from the rest.
        others = protocol.name == "shift" or "shift" not in config.prompting.protocols
        scored = scored_sets(planner, setting, held_out=self.held_out, other_datasets=others)
        tests = []
        for name, features in scored.items():
            tests.append(StoredSet(eval_set=name, features=features, subset=self.classes))
            if self.classes == "base":  # a calibrator of new classes compares with zero-shot
                tests.append(replace(tests[-1], subset="new", zero_shot=self.zero_shot()))
        study = replace(
            describe(config, setting, "prompting", scored, [each.method for each in methods]),
            protocol=protocol.name,
            held_out=self.held_out,
            trained_on=self.classes,
        )
        # What a model's images are compared with, to flag unfamiliar ones.
        train = [
            StoredSet(features=self._plain_shots(shots, seed), runs={"shots": shots, "seed": seed})
            for shots, seed in product(filter(None, shot_counts), seeds)
            if study.model_name
        ]
        made = Trained(setting, heads, seeds, len(heads), train=train, val=val, tests=tests)
        return plan_study(planner, study, made)

    def zero_shot(self, named: Output | None = None, *, optional: bool = False) -> Output:
        """Only the class names of `named` are read. The default does not depend on seeds."""
        method = next(filter(needs_no_shots, built_in("prompt_method").values()))
        dataset, train = self.setting.dataset, named or self._validation(0, seed=1)
        templates = template_list(dataset.template)
        cell = self._prompt_cell(train, method, {}, shots=0, seed=0)
        cell = replace(cell, templates=templates, optional=optional, base_classes=False)
        cost = self._prompt_cost(dataset.classes, len(templates), has_fisher=False)
        return self.planner.jobs.add(self._label(cell), cell, cost)

    def _prompt(
        self, method: Declaration, params: Mapping[str, float], shots: int, seed: int
    ) -> Output:
        prompting = self.planner.config.prompting
        given = keys_for(PromptRecipe, prompting, _READ_BY_THE_PLANNER)
        if given["epochs"] == "auto":
            given["epochs"] = coop_epochs(shots, self.setting.dataset.name)
        if method.name in PROMPT_METHODS:  # a penalty's option must not retrain cells without it
            used = penalties_of(Run(method=method.name, seed=seed, params=params))
            weights = {"fisher_scale": used.fisher, "cmp_form": used.misalignment}
            given = {key: value for key, value in given.items() if weights.get(key) != 0}
        recipe = PromptRecipe(**given)
        views = min(prompting.views, recipe.epochs)
        train = self._features(f"{shots}shot-seed{seed}", "train", shots, seed, views)
        cell = replace(self._prompt_cell(train, method, params, shots, seed), recipe=recipe)
        steps = recipe.epochs * max(1, self._class_count * shots // recipe.batch_size)
        cost = self._prompt_cost(self._class_count, steps, bool(params.get("lambda1")))
        return self.planner.jobs.add(self._label(cell), cell, cost, also_keyed=method_key(method))

    def _prompt_cell(
        self, train: Output, method: Declaration, params: Mapping[str, float], shots: int, seed: int
    ) -> PromptCell:
        assert self.setting.weights
        config = self.planner.config
        return PromptCell(
            train=train,
            weights=self.setting.weights,
            method=method.name,
            plugin=method.user_file,
            params=params,
            shots=shots,
            seed=seed,
            base_classes=self.classes == "base",
            tf32=config.tf32,
            device=config.device,
            memory_mb=config.memory_mb,
        )

    def _few_shot_head(
        self, method: Declaration, params: Mapping[str, float], shots: int, seed: int
    ) -> Output:
        cell = FewShotCell(
            train=self._plain_shots(shots, seed),
            val=self._validation(shots, seed),
            zero_shot=self.zero_shot(),
            method=method.name,
            plugin=method.user_file,
            params=params,
            shots=shots,
            seed=seed,
            base_classes=self.classes == "base",
        )
        logits = self._class_count**2 * shots  # of all shots, in each epoch
        flops = _FEW_SHOT_EPOCHS * 4 * logits * self.setting.width("1L")
        cost = Cost(flops, 1, TORCH_MB + 40 * logits / MB)
        return self.planner.jobs.add(self._label(cell), cell, cost, also_keyed=method_key(method))

    def _validation(self, shots: int, seed: int) -> Output:
        wanted = self.planner.config.prompting.validation_shots
        if wanted == "all":
            return self._features("val", "val")
        count = min(shots or VALIDATION_SHOTS, VALIDATION_SHOTS) if wanted == "auto" else wanted
        return self._features(f"val-{count}shot-seed{seed}", "val", count, seed)

    def _plain_shots(self, shots: int, seed: int) -> Output:
        return self._features(f"plain-{shots}shot-seed{seed}", "train", shots, seed)

    def _features(
        self,
        name: str,
        split: str,
        shots: int | None = None,
        seed: int | None = None,
        augmented_views: int = 0,
    ) -> Output:
        from frozencal.backbones.views import View
        from frozencal.data.manifest import RowSelection

        rows = RowSelection(
            splits=[split],
            exclude_domains=[self.held_out] if self.held_out else None,
            base_classes=self.classes == "base",
            shots=shots,
            seed=seed,
        )
        view = View("augmented", augmented_views, seed or 0) if augmented_views else None
        name += f"-without-{self.held_out}" if self.held_out else ""
        return self.planner.features(self.setting, name, rows, view)

    @property
    def _class_count(self) -> int:
        count = self.setting.dataset.classes
        return base_class_count(count) if self.classes == "base" else count

    def _label(self, cell: _Cell) -> str:
        scope = "-".join(filter(None, [self.classes, self.held_out]))
        method = cell.method + "".join(f"-{name}_{v:g}" for name, v in cell.params.items())
        return f"{self.setting.label}/{scope}/{method}/{cell.shots}shot/seed{cell.seed}"

    def _prompt_cost(self, classes: int, steps: int, has_fisher: bool) -> Cost:
        backbone, budget = self.setting.backbone, self.planner.config.memory_mb
        assert backbone
        if "siglip" in backbone.model.lower():
            per_step = classes * _SIGLIP_FLOPS_PER_NAME
            megabytes = network(backbone).megabytes + min(1.5 * budget, 110 * classes)
        else:
            per_step = (16 + classes * _TOKENS_PER_NAME) * _TEXT_FLOPS_PER_TOKEN
            megabytes = min(4 * budget, 6 * classes)
        passes = steps * (2.5 if has_fisher else 1)
        flops = passes * per_step * (0.005 if backbone.miniature else 1)
        seconds = 3 + passes * _STEP_SECONDS
        return Cost(flops, seconds, 2 * TORCH_MB + megabytes, classes * 0.004, gpu_shares=1)


def _grid(
    method: Declaration, protocol: ResolvedProtocol, prompting: Prompting
) -> Iterator[dict[str, float]]:
    if method.kind == "prompt_method":
        grid = {name: getattr(protocol, name) for name in method.parameters}
    else:
        grid = {name: prompting.grids[method.name][name] for name in method.parameters}
    return (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
