"""Checks between keys: every name must refer to something, and every grid fit its objective."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from frozencal.config.locations import SCRIPTS
from frozencal.config.methods import CALIBRATOR_SUFFIXES, PROMPT_METHODS, Objective, find_objectives
from frozencal.config.protocols import resolve_protocols
from frozencal.config.schema import Config, Training
from frozencal.storage.errors import did_you_mean

Problem = tuple[tuple[str | int, ...], str]  # the key's path, and what is wrong there

PRECOMPUTED = "precomputed"
_TARGETS = {"all", "artifact", "clean", "plan", *(file.stem for file in SCRIPTS.glob("*.py"))}

_RANGES: dict[str, tuple[Callable[[float], bool], str]] = {
    "tau": (lambda value: value > 0, "above 0"),
    "alpha": (lambda value: value > 0, "above 0"),
    "epsilon": (lambda value: 0 <= value < 1, "from 0 to below 1"),
}
_RATE_KEYS = {"probing": "probing.learning_rates", "prompting": "prompting.learning_rate"}
_NOT_NEGATIVE = (lambda value: value >= 0, "0 or more")


def find_problems(config: Config) -> Iterator[Problem]:
    objectives = find_objectives(config.objectives)
    protocols = resolve_protocols(config.prompting)
    if not (config.archive or config.probing.settings or any(p.settings for p in protocols)):
        yield ("probing", "settings"), "nothing to run. List DATASET/BACKBONE pairs here"

    for part in config.parts.keys() & _TARGETS:
        yield ("parts", part), "the workflow has a target of this name. Choose another"
    images = [s for s in config.probing.settings if not s.endswith(f"/{PRECOMPUTED}")]
    if config.shift.corruptions and not (images or any(p.settings for p in protocols)):
        yield ("shift", "corruptions"), "features cannot be corrupted, only images. Remove this"
    yield from _unknown(("skip",), "dataset", config.skip, config.datasets)
    for source, targets in config.shift.test_on.items():
        yield from _unknown(("shift", "test_on"), "dataset", [source, *targets], config.datasets)
    for name, backbone in config.backbones.items():
        if miniature := backbone.miniature:
            key = ("backbones", name, "miniature")
            yield from _unknown(key, "dataset", [miniature.captions], config.datasets)
            yield from _unknown(key, "backbone", [miniature.image_tower], config.backbones)

    yield from _settings(config, "probing", config.probing.settings)
    yield from _unknown(("probing", "methods"), "method", config.probing.methods, objectives)
    yield from _grids("probing", config.probing, config.probing.methods, objectives)

    # As prompt methods these three go by the paper's names.
    losses = {k: v for k, v in objectives.items() if k not in {"cmp", "fisher", *PROMPT_METHODS}}
    for protocol in protocols:
        yield from _settings(config, "prompting", protocol.settings)
        valid = [*PROMPT_METHODS, *losses]
        yield from _unknown(("prompting", "methods"), "method", protocol.methods, valid)
        yield from _grids("prompting", config.prompting, protocol.methods, losses)
        if protocol.classes == "base" and config.prompting.class_specific:
            yield ("prompting", "class_specific"), "new classes would have no context. Turn it off"
        if protocol.shots == [0] and protocol.methods != ["zero_shot"]:
            yield ("prompting", "shots"), "only zero_shot can do with 0 shots. Add a count above 0"


def uncalibrated_methods(config: Config) -> Iterator[Problem]:
    """Listed methods such as `focal_ts` that the analysis would not make."""
    analysis = config.analysis
    for section in ("probing", "prompting"):
        for method in getattr(config, section).methods:
            trained, _, calibrator = method.rpartition("_")
            reaches = trained in {"ce", "coop"} or (calibrator == "ts" and analysis.ts_on_all)
            is_made = reaches and calibrator in analysis.calibrators
            if method.endswith(CALIBRATOR_SUFFIXES) and not is_made:
                fix = "see analysis.calibrators and ts_on_all"
                yield (section, "methods"), f"{method} would not be made; {fix}"


def _unknown(
    key: tuple[str, ...], kind: str, given: Iterable[str], valid: Iterable[str]
) -> Iterator[Problem]:
    options = sorted(valid)
    for name in given:
        if name not in options:
            hint = did_you_mean(name, options) or f". Choose from: {', '.join(options) or 'none'}"
            yield key, f'unknown {kind} "{name}"{hint}'


def _settings(config: Config, section: str, settings: list[str]) -> Iterator[Problem]:
    key = (section, "settings")
    for setting in settings:
        if setting.count("/") != 1:
            yield key, f'"{setting}" should be DATASET/BACKBONE, such as digits/resnet18'
            continue
        data_name, backbone_name = setting.split("/")
        yield from _unknown(key, "dataset", [data_name], config.datasets)
        yield from _unknown(key, "backbone", [backbone_name], [*config.backbones, PRECOMPUTED])
        dataset, backbone = config.datasets.get(data_name), config.backbones.get(backbone_name)
        if dataset is None or (backbone is None and backbone_name != PRECOMPUTED):
            continue
        if dataset.test_only:
            yield key, f"{data_name} has only test images. Name it under shift.test_on instead"
        elif dataset.features and backbone:
            yield key, f"{data_name} holds features, not images. Write {data_name}/{PRECOMPUTED}"
        elif not dataset.features and not backbone:
            yield key, f"{data_name} holds images. Name a backbone in place of {PRECOMPUTED}"
        elif section == "prompting" and (not backbone or backbone.library != "open_clip"):
            yield key, f"{setting} has no text tower. Prompts need an open_clip backbone"
        elif backbone and backbone.miniature and backbone.miniature.captions == data_name:
            yield key, f"{backbone_name} is trained on {data_name}. Caption other images"
        elif backbone and backbone.checkpoint:
            checkpoint = Path(backbone.checkpoint.replace("{dataset}", data_name)).expanduser()
            if not checkpoint.exists():
                yield ("backbones", backbone_name, "checkpoint"), f'there is no "{checkpoint}"'


def _grids(
    section: str, training: Training, methods: list[str], objectives: Mapping[str, Objective]
) -> Iterator[Problem]:
    yield from _unknown((section, "grids"), "objective", training.grids, objectives)
    for name, objective in objectives.items():
        key, grid = (section, "grids", name), training.grids.get(name, {})
        if "lr" in grid:
            yield (*key, "lr"), f"all objectives share their rates. Set {_RATE_KEYS[section]}"
        yield from _unknown(key, "parameter", grid.keys() - {"lr"}, objective.parameters)
        if name in methods and (missing := [p for p in objective.parameters if p not in grid]):
            yield key, f"no values for {', '.join(missing)}. Add a list for each"
        for parameter, values in grid.items():
            allows, expected = _RANGES.get(parameter, _NOT_NEGATIVE)
            if not objective.user_file and not all(map(allows, values)):
                yield (*key, parameter), f"values should be {expected}"
