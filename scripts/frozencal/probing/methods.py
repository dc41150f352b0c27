"""Finding a probing method by its name."""

from frozencal.errors import InputError, did_you_mean
from frozencal.heads.registry import HEADS, Solver
from frozencal.methods.registry import run_plugin
from frozencal.storage.files import PathLike
from frozencal.storage.freshness import require_unchanged
from frozencal.training.registry import OBJECTIVES, Objective


def find_method(name: str, plugin: PathLike | None = None) -> Objective | Solver:
    """The one in a user's file; without a file, a built-in one or one that has been imported."""
    if plugin:
        members = run_plugin(plugin).items()
        require_unchanged(plugin)
        found = {key: each for key, each in members if isinstance(each, Objective | Solver)}
    else:
        found = {**HEADS, **OBJECTIVES}
    if name not in found:
        raise InputError(
            f'{plugin or "frozencal"} has no objective or head "{name}"'
            f"{did_you_mean(name, found)}. Each is a top-level function marked with @objective "
            "or @head."
        )
    return found[name]
