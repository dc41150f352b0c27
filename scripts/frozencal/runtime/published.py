"""The files with fixed names under results/<name>/: whether they are this plan's, and intact."""

from contextlib import suppress
from pathlib import Path

from frozencal.errors import DamagedFileError
from frozencal.files import Fingerprints, read_json, write_json
from frozencal.plan.jobs import PUBLISHING_RULES
from frozencal.plan.stored import FINISHED_PLAN, LATEST_PLAN, Plan, read_plan, write_plan

_LINKS = {"link_features", "link_logits"}  # second names of cached files, too large to hash


class Published:
    """Making one only reads. `begin` and `finish` write, and are for a run that holds the lock."""

    def __init__(self, plan: Plan, prints: Fingerprints) -> None:
        self.plan, self._prints = plan, prints
        self._checksums = plan.folder / "checksums.json"
        is_latest = self._is_stored_as(LATEST_PLAN)
        self.damaged = self._find_damaged() if is_latest else []
        self.is_stale = not is_latest or bool(self.damaged)

    def begin(self) -> None:
        """Make the plan newer than all that is published, which stays so after a kill."""
        if self.is_stale:
            self._checksums.unlink(missing_ok=True)
            write_plan(self.plan.folder / LATEST_PLAN, self.plan)
            # Snakemake overlooks a newer input whose content is the same, but not a missing output.
            if self.damaged:
                (self.plan.folder / PUBLISHING_RULES["describe_experiment"]).unlink(missing_ok=True)

    def finish(self) -> None:
        """Note what a finished run left."""
        folder = self.plan.folder
        entries = [folder / entry for rule, entry in PUBLISHING_RULES.items() if rule not in _LINKS]
        files = [f for e in entries for f in (e, *e.rglob("[!.]*")) if f.is_file()]
        found = self._prints.of_files(folder, files)
        checksums = {Path(f).relative_to(folder).as_posix(): found[f] for f in sorted(found)}
        write_json(self._checksums, "checksums", {"files": checksums})
        write_plan(folder / FINISHED_PLAN, self.plan)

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
        archive = folder / PUBLISHING_RULES["pack_archive"]
        handed_on = set() if archive.exists() else {str(archive)}
        return [f for f in recorded if found[f] != recorded[f] and f not in handed_on]
