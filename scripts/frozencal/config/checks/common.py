"""Checks that `probing` and `prompting` share: names, settings and grids."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from frozencal.config.methods import Declarations
from frozencal.config.schema import Config
from frozencal.config.sections.training import Training
from frozencal.errors import did_you_mean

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
