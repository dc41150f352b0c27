"""Checks of the `prompting` section."""

from collections.abc import Iterator

from frozencal.config.checks.common import Problem, grid_problems, setting_problems, unknown_names
from frozencal.config.methods import KnownMethods
from frozencal.config.protocols import resolve_protocols
from frozencal.config.schema import Config


def prompting_problems(config: Config, known: KnownMethods) -> Iterator[Problem]:
    methods = known.prompting
    swept = {name: each for name, each in methods.items() if each.kind == "objective"}
    for protocol in resolve_protocols(config.prompting):
        yield from setting_problems(config, "prompting", protocol.settings)
        yield from _without_text_tower(config, protocol.settings)
        yield from unknown_names(("prompting", "methods"), "method", protocol.methods, methods)
        yield from grid_problems("prompting", config.prompting, protocol.methods, swept)
        if protocol.classes == "base" and config.prompting.class_specific:
            yield ("prompting", "class_specific"), "new classes would have no context. Turn it off"
        if protocol.shots == [0] and protocol.methods != ["zero_shot"]:
            yield ("prompting", "shots"), "only zero_shot can do with 0 shots. Add a count above 0"


def _without_text_tower(config: Config, settings: list[str]) -> Iterator[Problem]:
    for setting in settings:
        backbone = config.backbones.get(setting.rpartition("/")[2])
        if backbone is None or backbone.library != "open_clip":
            cause = f"{setting} has no text tower. Prompts need an open_clip backbone"
            yield ("prompting", "settings"), cause
