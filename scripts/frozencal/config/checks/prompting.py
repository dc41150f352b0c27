"""Checks of the `prompting` section."""

from collections.abc import Iterator

from frozencal.config.checks.common import Problem, grid_problems, setting_problems, unknown_names
from frozencal.config.methods import KnownMethods
from frozencal.config.protocols import needs_no_shots, resolve_protocols
from frozencal.config.schema import Config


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
