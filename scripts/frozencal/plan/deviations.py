"""How a study differs from its paper's recipe. Only a study with no deviation reproduces it."""

from functools import cache

from frozencal.config.checks import find_methods
from frozencal.config.loading import defaults, overlay, preset
from frozencal.config.schema import Config, resolve_protocols
from frozencal.plan.features import Setting

_PRESETS = {"probing": "probing_paper", "prompting": "calshift_paper"}
# These pick which of the paper's rows run, and leave each row as it is.
_ROW_CHOICES = {
    "probing": {"settings", "methods", "grids", "folds"},
    "prompting": {"settings", "protocols", "methods", "grids", "shots", "classes"},
}


@cache
def _paper(track: str) -> Config:
    return Config.model_validate(overlay(defaults(), preset(_PRESETS[track])))


def deviations(config: Config, setting: Setting, track: str, datasets: list[str]) -> list[str]:
    """`datasets` are all on which the study trains or is scored."""
    paper = _paper(track)
    ours, theirs = getattr(config, track).model_dump(), getattr(paper, track).model_dump()
    changed = [key for key in ours if key not in _ROW_CHOICES[track] and ours[key] != theirs[key]]
    if track == "probing":
        if not set(theirs["methods"]) <= set(ours["methods"]):
            changed.append("methods")
        if any(ours["grids"].get(name) != theirs["grids"].get(name) for name in theirs["methods"]):
            changed.append("grids")
    elif _trains_no_prompt(config):
        changed = []
    changed = [f"{track}.{key}" for key in changed]
    changed += [key for key in ("precision", "tf32") if getattr(config, key) != getattr(paper, key)]
    changed += [
        f"analysis.{key}"
        for key in ("bins", "alpha")
        if getattr(config.analysis, key) != getattr(paper.analysis, key)
    ]
    found = [f"not the paper's {', '.join(changed)}"] if changed else []

    whereabouts = {"path", "files", "manual"}
    published = {
        name: each.model_dump(exclude=whereabouts) for name, each in paper.datasets.items()
    }
    found += [
        f"{name} is not a catalogue dataset as published"
        for name in datasets
        if config.datasets[name].model_dump(exclude=whereabouts) != published.get(name)
    ]
    ours_backbone = setting.backbone
    if ours_backbone and ours_backbone.train:  # the papers' own CNNs are unpublished anyway
        ours_backbone = ours_backbone.model_copy(update={"checkpoint": None})
    if ours_backbone is None or ours_backbone != paper.backbones.get(setting.backbone_name):
        found.append(f"{setting.backbone_name} is not a built-in backbone as published")
    return found


def _trains_no_prompt(config: Config) -> bool:
    known = find_methods(config.plugin_files).prompting
    listed = {name for protocol in resolve_protocols(config.prompting) for name in protocol.methods}
    return all(known[name].method.role == "untrained" for name in listed)
