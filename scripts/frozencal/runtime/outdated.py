"""Keep under results/<name>/outdated/ what a run replaces, since the user may still rely on it."""

import filecmp
import itertools
import os
import shutil
from datetime import datetime
from pathlib import Path

from frozencal.files import link_or_copy
from frozencal.plan.jobs import PUBLISHING_RULES
from frozencal.plan.stored import Plan

_MODELS = PUBLISHING_RULES["export_models"]
_MAY_BE_UNPLANNED = ("export_models", "label_images", "pack_archive")


def keep_models(plan: Plan) -> Path | None:
    """Copy the models aside, because Snakemake empties their folder before it exports them."""
    models = plan.folder / _MODELS
    if not models.is_dir():
        return None
    kept = _free_place(models)
    shutil.copytree(models, kept, symlinks=True, copy_function=link_or_copy)
    return kept


def drop_unchanged_models(plan: Plan, kept: Path) -> dict[Path, Path]:
    """Remove the copies of models that are still in place. Return what became of the others."""
    moved = {}
    for old in sorted(kept.iterdir()):
        new = plan.folder / _MODELS / old.name
        if not _holds_all_of(old, new):
            moved[new] = old
        elif old.is_symlink() or old.is_file():
            old.unlink()
        else:
            for users_own in [file for file in old.iterdir() if not (new / file.name).exists()]:
                users_own.rename(new / users_own.name)
            shutil.rmtree(old)
    if not moved:
        os.removedirs(kept)
    return moved


def set_aside_unplanned(plan: Plan) -> dict[Path, Path]:
    """Move what an earlier plan made and this one does not."""
    planned, moved = {job.rule for job in plan.jobs}, {}
    described = (plan.folder / PUBLISHING_RULES["describe_experiment"]).stat().st_mtime
    for rule in _MAY_BE_UNPLANNED:
        path = plan.folder / PUBLISHING_RULES[rule]
        if not path.exists() or path.resolve() == Path(plan.archive or "").resolve():
            continue
        if rule not in planned or (rule == "pack_archive" and path.stat().st_mtime < described):
            moved[path] = path.rename(_free_place(path))
    return moved


def _free_place(path: Path) -> Path:
    """A new path in a folder named after the time at which `path` was made."""
    made = f"{datetime.fromtimestamp(path.stat().st_mtime):%Y-%m-%d_%H%M%S}"
    folders = itertools.chain([made], (f"{made}.{number}" for number in itertools.count(2)))
    places = (path.parent / "outdated" / folder / path.name for folder in folders)
    place = next(place for place in places if not place.exists())
    place.parent.mkdir(parents=True, exist_ok=True)
    return place


def _holds_all_of(old: Path, new: Path) -> bool:
    """Whether `old` has every file of `new`, with the same bytes."""
    if new.is_dir():
        entries = list(new.iterdir())
        return bool(entries) and all(_holds_all_of(old / each.name, each) for each in entries)
    return new.is_file() and old.is_file() and filecmp.cmp(old, new, shallow=False)
