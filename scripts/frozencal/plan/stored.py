"""An experiment's plan as a record, and the file results/<name>/plan.json that holds it."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from frozencal.files import RESULTS, PathLike, from_plain, read_json, seal, write_text
from frozencal.plan.jobs import Job

LATEST_PLAN = "plan.json"  # of the last run that started; a dry run leaves it alone
FINISHED_PLAN = "plan.finished.json"  # of the last run that ended well


@dataclass(frozen=True)
class RunSettings:
    """The keys of the config that matter outside the jobs' arguments."""

    device: str = "auto"
    paper: list[str] = field(default_factory=list)
    archive: str | None = None


@dataclass(frozen=True)
class LeftOut:
    dataset: str
    reason: str


@dataclass(frozen=True)
class Plan:
    name: str
    config: RunSettings
    not_run: list[LeftOut]
    jobs: list[Job]

    @property
    def folder(self) -> Path:
        return Path(RESULTS, self.name)

    @property
    def archive(self) -> str | None:
        """The file that this plan rebuilds its results from, if it does."""
        return self.config.archive

    def has_the_jobs_of(self, other: "Plan") -> bool:
        """Costs are left out: they change as downloads arrive."""
        ours, theirs = ([[j.output, j.key, j.arguments] for j in p.jobs] for p in (self, other))
        return json.dumps(ours) == json.dumps(theirs)


def plan_file(name: str) -> Path:
    return Path(RESULTS, name, LATEST_PLAN)


def write_plan(path: PathLike, plan: Plan) -> None:
    write_text(path, seal("plan", json.loads(json.dumps(plan, default=vars))) + "\n")


def read_plan(path: PathLike) -> Plan:
    return from_plain(Plan, read_json(path, "plan"), path)
