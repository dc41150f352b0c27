"""The files with fixed names under results/<name>/: are they this plan's, and are they intact?

What a run replaces is kept under outdated/, since the user may still rely on it.
"""

import filecmp
import itertools
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from frozencal.errors import DamagedFileError
from frozencal.files import Fingerprints, link_or_copy, read_json, write_json
from frozencal.workflow.jobs import (
    FINISHED_PLAN,
    LATEST_PLAN,
    Plan,
    is_cached,
    read_plan,
    stage_class,
    stage_rules,
    write_plan,
)

_LINKS = {"link_features", "link_logits"}  # second names of cached files, too large to hash
_MAY_BE_UNPLANNED = ("export_models", "label_images", "pack_archive")


def published_path(plan: Plan, rule: str) -> Path:
    """A rule's output. That of `export_models` is only a mark inside the models' folder."""
    output = Path(stage_class(rule).writes.format(name=plan.name))
    return output.parent if rule == "export_models" else output


class ResultsFolder:
    """Making one only reads. `begin` and `finish` write, and are for a run that holds the lock."""

    def __init__(self, plan: Plan, prints: Fingerprints) -> None:
        self.plan, self._prints = plan, prints
        self._checksums = plan.folder / "checksums.json"
        is_latest = self._is_stored_as(LATEST_PLAN)
        self.damaged = self._find_damaged() if is_latest else []
        self.is_stale = not is_latest or bool(self.damaged)
        self._outdated_before = self._outdated_models()

    def models_set_aside(self) -> dict[Path, Path]:
        """Where each model went that has left its place since this run was planned."""
        models = published_path(self.plan, "export_models")
        return {models / m.name: m for m in sorted(self._outdated_models() - self._outdated_before)}

    def begin(self) -> None:
        """Make the plan newer than all that is published, which stays so after a kill."""
        if self.is_stale:
            self._checksums.unlink(missing_ok=True)
            write_plan(self.plan.folder / LATEST_PLAN, self.plan)
            # Snakemake overlooks a newer input whose content is the same, but not a missing output.
            if self.damaged:
                published_path(self.plan, "describe_experiment").unlink(missing_ok=True)

    def finish(self) -> None:
        """Note what a finished run left."""
        folder = self.plan.folder
        rules = (rule for rule in stage_rules() if not is_cached(rule) and rule not in _LINKS)
        entries = [published_path(self.plan, rule) for rule in rules]
        files = [f for e in entries for f in (e, *e.rglob("[!.]*")) if f.is_file()]
        found = self._prints.of_files(folder, files)
        checksums = {Path(f).relative_to(folder).as_posix(): found[f] for f in sorted(found)}
        write_json(self._checksums, "checksums", {"files": checksums})
        write_plan(folder / FINISHED_PLAN, self.plan)

    def _outdated_models(self) -> set[Path]:
        return set(self.plan.folder.glob("outdated/*/models/*"))

    def _is_stored_as(self, file: str) -> bool:
        with suppress(FileNotFoundError, DamagedFileError):
            return self.plan.has_the_jobs_of(read_plan(self.plan.folder / file))
        return False

    def _find_damaged(self) -> list[str]:
        folder, recorded = self.plan.folder, {}
        with suppress(FileNotFoundError, DamagedFileError):
            files = read_json(self._checksums, "checksums")["files"]
            recorded = {str(folder / name): checksum for name, checksum in files.items()}
        found = self._prints.of_files(folder, recorded)
        archive = published_path(self.plan, "pack_archive")
        handed_on = set() if archive.exists() else {str(archive)}
        return [f for f in recorded if found[f] != recorded[f] and f not in handed_on]


@contextmanager
def replacing(model: Path) -> Iterator[None]:
    """While the block writes over a model, keep the old one, with the user's files beside it.

    The folder is never without a model. The copy stays only if the block changed it.
    """
    if not model.is_dir():
        yield
        return
    kept = _free_place(model.parents[1], model)
    shutil.copytree(model, kept, symlinks=True, copy_function=link_or_copy)
    before = {entry: _identity(entry) for entry in model.iterdir()}
    try:
        yield
        if not _holds_all_of(kept, model):
            # What was not written anew, such as an ONNX file, goes with the old model.
            for entry in before:
                if os.path.lexists(entry) and _identity(entry) == before[entry]:
                    _remove(entry)
    finally:
        if _holds_all_of(kept, model):
            shutil.rmtree(kept)
            with suppress(OSError):  # it holds other models
                os.removedirs(kept.parent)


def set_model_aside(model: Path) -> None:
    model.rename(_free_place(model.parents[1], model))


def set_aside_unplanned(plan: Plan) -> dict[Path, Path]:
    """Move what an earlier plan made and this one does not."""
    planned, moved = {job.rule for job in plan.jobs}, {}
    described = published_path(plan, "describe_experiment").stat().st_mtime
    for rule in _MAY_BE_UNPLANNED:
        path = published_path(plan, rule)
        if not path.exists() or path.resolve() == Path(plan.archive or "").resolve():
            continue
        if rule not in planned or (rule == "pack_archive" and path.stat().st_mtime < described):
            moved[path] = path.rename(_free_place(plan.folder, path))
    return moved


def _free_place(results: Path, path: Path) -> Path:
    """A new path under outdated/, in a folder named after the time at which `path` was made."""
    made = f"{datetime.fromtimestamp(path.stat().st_mtime):%Y-%m-%d_%H%M%S}"
    folders = itertools.chain([made], (f"{made}.{number}" for number in itertools.count(2)))
    places = (results / "outdated" / folder / path.relative_to(results) for folder in folders)
    place = next(place for place in places if not place.exists())
    place.parent.mkdir(parents=True, exist_ok=True)
    return place


def _identity(entry: Path) -> tuple[int, int]:
    return entry.lstat().st_ino, entry.lstat().st_mtime_ns


def _remove(entry: Path) -> None:
    if entry.is_dir() and not entry.is_symlink():
        shutil.rmtree(entry)
    else:
        entry.unlink()


def _holds_all_of(old: Path, new: Path) -> bool:
    """Whether `old` has every file of `new` that is not hidden, with the same bytes."""
    pairs = ((old / file.relative_to(new), file) for file in new.rglob("[!.]*") if file.is_file())
    return all(a.is_file() and filecmp.cmp(a, b, shallow=False) for a, b in pairs)
