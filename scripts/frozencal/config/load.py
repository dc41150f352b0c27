"""Lay a user's configuration over the defaults and validate it."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from frozencal.config.checks.experiment import find_problems, uncalibrated_methods
from frozencal.config.layers import defaults, overlay, preset
from frozencal.config.messages import refuse, schema_problems
from frozencal.config.methods import find_methods
from frozencal.config.schema import Config
from frozencal.config.shortcuts import SHORTCUTS, expand_shortcut
from frozencal.storage.files import PathLike, Record


def load_config(given: Mapping[str, Any], files: Sequence[PathLike] = ()) -> Config:
    """Resolve `given`, the merged content of the user's `files` and `--config` options."""
    given = dict(given)
    if given.get("archive"):
        fixed = sorted(given.keys() - {"archive", "name"})
        refuse(
            [((key,), "an archive is rebuilt as it was run. Remove this") for key in fixed], files
        )
    if given.keys() & SHORTCUTS:
        given = expand_shortcut(given)
    elif not files and not _names_an_experiment(given):
        given = overlay(preset("config"), given)
    try:
        config = Config.model_validate(overlay(defaults(), given))
    except ValidationError as error:
        refuse(schema_problems(error), files)
        raise
    known = find_methods(config.plugin_files)
    refuse(uncalibrated_methods(config, known), files)
    for section in (config.probing, config.prompting):
        # `ce_ts` and its like have no cell of their own, but users may well list them.
        section.methods = sorted({known.split_calibrator(name)[0] for name in section.methods})
    refuse(find_problems(config, known), files)
    return config


def _names_an_experiment(given: Record) -> bool:
    """Whether an archive or settings are given, the latter perhaps inside a protocol."""
    nested = (value for value in given.values() if isinstance(value, dict))
    return bool({"archive", "settings"} & set(given)) or any(map(_names_an_experiment, nested))
