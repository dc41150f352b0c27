"""results/<name>/plan.json, on which every file with a fixed name depends."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from frozencal.errors import DamagedFileError
from frozencal.plan.jobs import PUBLISHING_RULES, Cost, Job
from frozencal.storage.files import PathLike, Record, read_json, seal, write_json, write_text
from frozencal.storage.fingerprints import Fingerprints
from frozencal.storage.places import RESULTS

# The plan behind the published files. A dry run or a failed one replaces only plan.json.
FINISHED_PLAN = "plan.finished.json"


@dataclass(frozen=True)
class Plan:
    name: str
    config: Record
    not_run: list[Record]
    jobs: list[Job]

    @property
    def folder(self) -> Path:
        return Path(RESULTS, self.name)

    @property
    def archive(self) -> str | None:
        """The file that this plan rebuilds its results from, if it does."""
        return self.config.get("archive")

    def save(self) -> None:
        """Write the plan if it changed, and only then, for its date is what reruns the tables."""
        path, text = plan_file(self.name), self._text()
        if not path.exists() or path.read_bytes() != text.encode():
            write_text(path, text)

    def set_aside_unplanned(self) -> dict[Path, Path]:
        """Move what an earlier plan made and this does not: the user may still rely on it."""
        planned, moved = {job.rule for job in self.jobs}, {}
        newest = (self.folder / PUBLISHING_RULES["describe_experiment"]).stat().st_mtime
        for rule, entry in PUBLISHING_RULES.items():
            path = self.folder / entry
            if not path.exists() or path.resolve() == Path(self.archive or "").resolve():
                continue
            made = path.stat().st_mtime
            if rule not in planned or (rule == "pack_archive" and made < newest):
                aside = self.folder / "outdated" / f"{datetime.fromtimestamp(made):%Y-%m-%d_%H%M%S}"
                aside.mkdir(parents=True, exist_ok=True)
                moved[path] = path.rename(aside / entry)
        return moved

    def record_outputs(self, prints: Fingerprints) -> None:
        """Note what a finished run left."""
        self.save()  # in case a dry run of another configuration replaced it meanwhile
        entries = [self.folder / entry for entry in PUBLISHING_RULES.values()]
        files = [f for e in entries for f in (e, *e.rglob("[!.]*")) if f.is_file()]
        found = prints.of_files(self.folder, files)
        checksums = {Path(f).relative_to(self.folder).as_posix(): found[f] for f in sorted(found)}
        write_json(self._checksums, "checksums", {"files": checksums})
        write_text(self.folder / FINISHED_PLAN, self._text())

    def reset_if_damaged(self, prints: Fingerprints) -> list[str]:
        """Have the published files remade if any is not as written, and say which are not."""
        finished = self.folder / FINISHED_PLAN
        if not finished.exists() or finished.read_bytes() != self._text().encode():
            return []  # they are remade anyway
        recorded: dict[str, str] = {}
        with suppress(FileNotFoundError, DamagedFileError):
            files = read_json(self._checksums, "checksums")["files"]
            recorded = {str(self.folder / name): checksum for name, checksum in files.items()}
        found = prints.of_files(self.folder, recorded)
        archive = str(self.folder / PUBLISHING_RULES["pack_archive"])
        moved_away = {archive} if not Path(archive).exists() else set()
        damaged = [f for f in recorded if found[f] != recorded[f] and f not in moved_away]
        if damaged:
            (self.folder / PUBLISHING_RULES["describe_experiment"]).unlink(missing_ok=True)
            self._checksums.unlink()
        return damaged

    def _text(self) -> str:
        jobs = [vars(job) | {"cost": vars(job.cost)} for job in self.jobs]
        return seal("plan", vars(self) | {"jobs": jobs}) + "\n"

    @property
    def _checksums(self) -> Path:
        return self.folder / "checksums.json"


def plan_file(name: str) -> Path:
    return Path(RESULTS, name, "plan.json")


def read_plan(path: PathLike) -> Plan:
    content = read_json(path, "plan")
    jobs = [Job(**job | {"cost": Cost(**job["cost"])}) for job in content.pop("jobs")]
    return Plan(jobs=jobs, **content)
