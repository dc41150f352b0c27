"""Checks of a whole configuration: every name must refer to something."""

from collections.abc import Iterator

from frozencal.config.checks.common import PRECOMPUTED, Problem, unknown_names
from frozencal.config.checks.probing import probing_problems
from frozencal.config.checks.prompting import prompting_problems
from frozencal.config.locations import STAGES
from frozencal.config.methods import KnownMethods
from frozencal.config.protocols import resolve_protocols
from frozencal.config.schema import Config
from frozencal.records.methods import calibrators_for

_TARGETS = {"all", "artifact", "clean", "plan", *(file.stem for file in STAGES.glob("*.py"))}


def find_problems(config: Config, known: KnownMethods) -> Iterator[Problem]:
    has_prompts = any(protocol.settings for protocol in resolve_protocols(config.prompting))
    if not (config.archive or config.probing.settings or has_prompts):
        yield ("probing", "settings"), "nothing to run. List DATASET/BACKBONE pairs here"
    for part in config.parts.keys() & _TARGETS:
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
