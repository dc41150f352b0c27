"""Checks of a whole configuration: every name must refer to something."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from frozencal.config.schema import Config, Training, needs_no_shots, resolve_protocols
from frozencal.errors import InputError, did_you_mean
from frozencal.registry import (
    BUILT_IN,
    PACKAGE,
    Declaration,
    built_in,
    calibrators_for,
    declared_in,
)

SCRIPTS = PACKAGE.parent
CONFIGS = SCRIPTS.parent / "config"


@cache
def topics_of_rules() -> dict[str, str]:
    """Each rule's file in rules/, in the order in which the Snakefile includes them."""
    root = SCRIPTS.parent
    topics = re.findall(r'^include: "rules/(\w+)', (root / "Snakefile").read_text("utf-8"), re.M)
    texts = {topic: (root / "rules" / f"{topic}.smk").read_text("utf-8") for topic in topics}
    return {rule: t for t in topics for rule in re.findall(r"^rule (\w+):", texts[t], re.M)}


# The methods that a configuration can name: the built-in ones, and those in users' files.

Declarations = dict[str, Declaration]


@dataclass(frozen=True)
class KnownMethods:
    by_kind: dict[str, Declarations]

    @property
    def probing(self) -> Declarations:
        return self.by_kind["objective"] | self.by_kind["head"]

    @property
    def prompting(self) -> Declarations:
        """CalShift's penalties are objectives too, but as prompts they go by the paper's names."""
        own = self.by_kind["prompt_method"]
        penalties = {parameter for each in own.values() for parameter in each.parameters}
        objectives = {
            name: each
            for name, each in self.by_kind["objective"].items()
            if each.user_file or not penalties.intersection(each.parameters)
        }
        return objectives | own | self.by_kind["few_shot_head"]

    @property
    def calibrators(self) -> Declarations:
        return self.by_kind["calibrator"]

    @property
    def metrics(self) -> Declarations:
        return self.by_kind["metric"]

    def split_calibrator(self, name: str) -> tuple[str, str]:
        """`ce_ts` is `ce` with the calibrator `ts`. Without one, the second part is ""."""
        for calibrator in self.calibrators:
            if name.endswith(f"_{calibrator}"):
                return name.removesuffix(f"_{calibrator}"), calibrator
        return name, ""


def find_methods(user_files: Sequence[str]) -> KnownMethods:
    known = KnownMethods({kind: dict(built_in(kind)) for kind in BUILT_IN})
    for file in map(Path, user_files):
        declared = declared_in(file) if file.is_file() else []
        if not declared:
            raise InputError(
                f"{file} defines no objective, head, calibrator or metric. "
                "Put its decorator, such as @objective, above each."
            )
        for each in declared:
            if _is_taken(each, known):
                raise InputError(
                    f'{file}, line {each.definition.lineno}: the name "{each.name}" is taken. '
                    "Rename it."
                )
            # A name that a later release gives to a built-in method stays the user's.
            for declarations in known.by_kind.values():
                if each.kind != "metric" and declarations is not known.metrics:
                    declarations.pop(each.name, None)
            known.by_kind[each.kind][each.name] = each
    return known


def _is_taken(declaration: Declaration, known: KnownMethods) -> bool:
    name = declaration.name
    is_trained = declaration.kind not in {"calibrator", "metric"}
    if is_trained and (name in known.by_kind["prompt_method"] or known.split_calibrator(name)[1]):
        return True
    return name in known.by_kind[declaration.kind]


# Checks that `probing` and `prompting` share: names, settings and grids.

Problem = tuple[tuple[str | int, ...], str]  # the key's path, and what is wrong there

PRECOMPUTED = "precomputed"

_RANGES: dict[str, tuple[Callable[[float], bool], str]] = {
    "tau": (lambda value: value > 0, "above 0"),
    "alpha": (lambda value: value > 0, "above 0"),
    "epsilon": (lambda value: 0 <= value < 1, "from 0 to below 1"),
}
_RATE_KEYS = {"probing": "probing.learning_rates", "prompting": "prompting.learning_rate"}
_NOT_NEGATIVE = (lambda value: value >= 0, "0 or more")


def unknown_names(
    key: tuple[str, ...], kind: str, given: Iterable[str], valid: Iterable[str]
) -> Iterator[Problem]:
    options = sorted(valid)
    for name in given:
        if name not in options:
            hint = did_you_mean(name, options) or f". Choose from: {', '.join(options) or 'none'}"
            yield key, f'unknown {kind} "{name}"{hint}'


def setting_problems(config: Config, section: str, settings: list[str]) -> Iterator[Problem]:
    key = (section, "settings")
    for setting in settings:
        if setting.count("/") != 1:
            yield key, f'"{setting}" should be DATASET/BACKBONE, such as digits/resnet18'
            continue
        data_name, backbone_name = setting.split("/")
        yield from unknown_names(key, "dataset", [data_name], config.datasets)
        yield from unknown_names(key, "backbone", [backbone_name], [*config.backbones, PRECOMPUTED])
        dataset, backbone = config.datasets.get(data_name), config.backbones.get(backbone_name)
        if dataset is None or (backbone is None and backbone_name != PRECOMPUTED):
            continue
        has_no_images = dataset.features or dataset.predictions
        if dataset.test_only:
            yield key, f"{data_name} has only test images. Name it under shift.test_on instead"
        elif has_no_images and backbone:
            yield key, f"{data_name} holds no images. Write {data_name}/{PRECOMPUTED}"
        elif not has_no_images and not backbone:
            yield key, f"{data_name} holds images. Name a backbone in place of {PRECOMPUTED}"
        elif backbone and backbone.miniature and backbone.miniature.captions == data_name:
            yield key, f"{backbone_name} is trained on {data_name}. Caption other images"
        elif backbone and backbone.checkpoint:
            checkpoint = Path(backbone.checkpoint.replace("{dataset}", data_name)).expanduser()
            if not checkpoint.exists():
                yield ("backbones", backbone_name, "checkpoint"), f'there is no "{checkpoint}"'


def grid_problems(
    section: str, training: Training, methods: list[str], swept: Declarations
) -> Iterator[Problem]:
    """`swept` are the methods whose parameters take their values from `grids`."""
    yield from unknown_names((section, "grids"), "objective", training.grids, swept)
    for name, declared in swept.items():
        key, grid = (section, "grids", name), training.grids.get(name, {})
        if "lr" in grid:
            yield (*key, "lr"), f"all objectives share their rates. Set {_RATE_KEYS[section]}"
        yield from unknown_names(key, "parameter", grid.keys() - {"lr"}, declared.parameters)
        if name in methods and (missing := [p for p in declared.parameters if p not in grid]):
            yield key, f"no values for {', '.join(missing)}. Add a list for each"
        for parameter, values in grid.items():
            allows, expected = _RANGES.get(parameter, _NOT_NEGATIVE)
            if not declared.user_file and not all(map(allows, values)):
                yield (*key, parameter), f"values should be {expected}"


# Of the built-in heads' parameters: whether a value is allowed, and which ones are in words.
_HEAD_RANGES = {
    "diagonal": (lambda value: value in (0, 1), "0 or 1"),
    "shrinkage": (lambda value: 0 < value <= 1, "above 0 and at most 1"),
    "inverse_penalty": (lambda value: value > 0, "above 0"),
}


def probing_problems(config: Config, known: KnownMethods) -> Iterator[Problem]:
    probing, heads = config.probing, known.by_kind["head"]
    yield from setting_problems(config, "probing", probing.settings)
    yield from unknown_names(("probing", "methods"), "method", probing.methods, known.probing)
    for name in sorted(probing.grids.keys() & heads.keys()):
        for parameter, values in probing.grids[name].items():
            allows, expected = _HEAD_RANGES.get(parameter, (None, ""))
            if allows and not heads[name].user_file and not all(map(allows, values)):
                yield ("probing", "grids", name, parameter), f"values should be {expected}"
    # A head brings a default grid, so only an objective can lack values.
    objectives = [name for name in probing.methods if name not in heads]
    yield from grid_problems("probing", probing, objectives, known.probing)


# Checks of the `prompting` section.


def prompting_problems(config: Config, known: KnownMethods) -> Iterator[Problem]:
    methods = known.prompting
    swept = {name: each for name, each in methods.items() if each.kind != "prompt_method"}
    trained = {name for name, each in methods.items() if not needs_no_shots(each)}
    for protocol in resolve_protocols(config.prompting):
        yield from setting_problems(config, "prompting", protocol.settings)
        yield from _without_text_tower(config, protocol.settings)
        yield from unknown_names(("prompting", "methods"), "method", protocol.methods, methods)
        yield from grid_problems("prompting", config.prompting, protocol.methods, swept)
        if protocol.classes == "base" and config.prompting.class_specific:
            yield ("prompting", "class_specific"), "new classes would have no context. Turn it off"
        if protocol.shots == [0] and (wanting := sorted(trained.intersection(protocol.methods))):
            yield (
                ("prompting", "shots"),
                f"{wanting[0]} cannot do with 0 shots. Add a count above 0",
            )


def _without_text_tower(config: Config, settings: list[str]) -> Iterator[Problem]:
    for setting in settings:
        backbone = config.backbones.get(setting.rpartition("/")[2])
        if backbone is None or not backbone.may_have_text_tower:
            cause = (
                f"{setting} has no text tower. Prompts need CLIP or SigLIP from open_clip or "
                "transformers, such as siglip_b16. If this is one, give it `family: clip`"
            )
            yield ("prompting", "settings"), cause


# Checks of a whole configuration: every name must refer to something.


def find_problems(config: Config, known: KnownMethods) -> Iterator[Problem]:
    has_prompts = any(protocol.settings for protocol in resolve_protocols(config.prompting))
    if not (config.archive or config.probing.settings or has_prompts):
        yield ("probing", "settings"), "nothing to run. List DATASET/BACKBONE pairs here"
    for part in config.parts.keys() & {"all", *topics_of_rules()}:
        yield ("parts", part), "the workflow has a target of this name. Choose another"
    images = [s for s in config.probing.settings if not s.endswith(f"/{PRECOMPUTED}")]
    if config.shift.corruptions and not (images or has_prompts):
        yield ("shift", "corruptions"), "features cannot be corrupted, only images. Remove this"

    datasets = config.datasets
    yield from unknown_names(("skip",), "dataset", config.skip, datasets)
    for source, targets in config.shift.test_on.items():
        yield from unknown_names(("shift", "test_on"), "dataset", [source, *targets], datasets)
    for name, backbone in config.backbones.items():
        if miniature := backbone.miniature:
            key: tuple[str, ...] = ("backbones", name, "miniature")
            yield from unknown_names(key, "dataset", [miniature.captions], datasets)
            yield from unknown_names(key, "backbone", [miniature.image_tower], config.backbones)
    key = ("analysis", "calibrators")
    yield from unknown_names(key, "calibrator", config.analysis.calibrators, known.calibrators)
    yield from probing_problems(config, known)
    yield from prompting_problems(config, known)


def uncalibrated_methods(config: Config, known: KnownMethods) -> Iterator[Problem]:
    """Listed methods such as `focal_vector` that the analysis would not make."""
    analysis = config.analysis
    for section in ("probing", "prompting"):
        for name in getattr(config, section).methods:
            trained, calibrator = known.split_calibrator(name)
            declared = getattr(known, section).get(trained)
            if not (calibrator and declared):
                continue
            listed = [known.calibrators[calibrator].method] * (calibrator in analysis.calibrators)
            if not calibrators_for(declared.method, listed, analysis.ts_on_all):
                fix = "see analysis.calibrators and ts_on_all"
                yield (section, "methods"), f"{name} would not be made; {fix}"
