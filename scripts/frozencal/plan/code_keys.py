"""Hashes of the code that can change what a job writes."""

import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from frozencal.config.locations import STAGES
from frozencal.methods.declarations import BUILT_IN, Declaration
from frozencal.methods.syntax import PACKAGE
from frozencal.plan.source.modules import ON_IMPORT, module_at, remembering_code
from frozencal.plan.source.reach import Place, everything_in, reach
from frozencal.storage.keys import digest

__all__ = ["code_key", "method_key", "part_key", "remembering_code"]

# A job that trains runs one method, which the planner adds with `method_key`. A job that reads one
# of these registries may run any entry.
_KINDS_RUN_TOGETHER = ("calibrator", "metric")

# These can stop a job, but cannot change its result.
_GUARDS = ("runtime/job.py", "storage/freshness.py")

# What is fetched, or trained at length, does not depend on how it travels or is stored.
_ALSO_LEFT_OUT = {
    STAGES / "store_weights.py": ("storage/", "backbones/downloads.py"),
    STAGES / "train_cnn.py": ("storage/",),
    STAGES / "train_miniature.py": ("storage/",),
}

_ASSETS = {".csv", ".tsv", ".txt", ".json", ".html", ".j2", ".css", ".js"}


@cache
def code_key(script: Path) -> str:
    """Hash a script and all that it can reach of this package."""
    if script == STAGES / "download_dataset.py":  # checksums fix the archives, however they come
        return part_key("data/catalogue/unpack.py", without=("storage/",))
    return _key(everything_in(script), _ALSO_LEFT_OUT.get(script, ()), _KINDS_RUN_TOGETHER)


@cache
def part_key(module: str, *names: str, without: tuple[str, ...] = ()) -> str:
    """Hash what some names of a module can reach, or all its names. Paths start at the package."""
    file = PACKAGE / module
    starts = [Place(file, name) for name in names] or everything_in(file)
    return _key(starts, without, _KINDS_RUN_TOGETHER)


@cache
def method_key(declaration: Declaration) -> str:
    """Hash one method and all that it can reach, other methods included."""
    return _key([Place(declaration.file, declaration.definition.name)], (), BUILT_IN)


def _key(starts: list[Place], without: Iterable[str], kinds: Iterable[str]) -> str:
    places = reach(starts, [PACKAGE / each for each in (*_GUARDS, *without)], kinds)
    # Where a function's result is used as a value, its use as a message adds nothing.
    places -= {Place(file, name, True) for file, name, as_message in places if not as_message}
    code = {module_at(file).part(name, as_message).code for file, name, as_message in places}
    folders = {file.parent for file in {place.file for place in places if place.name != ON_IMPORT}}
    return digest(sorted(code.union(*map(_assets_in, folders)) - {""}))


@cache
def _assets_in(folder: Path) -> list[str]:
    """Templates and data files count as code of the modules beside them."""
    if PACKAGE not in folder.parents:
        return []
    return [
        hashlib.sha256(asset.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
        for asset in folder.rglob("[!.]*")
        if asset.suffix in _ASSETS and _package_of(asset) == folder
    ]


def _package_of(asset: Path) -> Path:
    return next(folder for folder in asset.parents if (folder / "__init__.py").exists())
