"""One invocation of the workflow: its plan, and each rule's view of it."""

import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from frozencal.config.load import load_config
from frozencal.errors import InputError
from frozencal.plan.code_keys import remembering_code
from frozencal.plan.experiment import Experiment, parts_of, plan_experiment
from frozencal.plan.jobs import PUBLISHING_RULES, Job
from frozencal.plan.publishing import publish
from frozencal.plan.rebuilding import name_for_rebuild, plan_rebuild
from frozencal.plan.stored import Plan, plan_file, read_plan
from frozencal.runtime.console import Console
from frozencal.runtime.gpus import visible_gpus
from frozencal.runtime.locks import release_stale_locks
from frozencal.storage.files import PathLike, write_text
from frozencal.storage.fingerprints import FINGERPRINTS, Fingerprints
from frozencal.storage.freshness import PLANNED_AT


@contextmanager
def stopping_on_bad_input() -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        print(f"\n{error}\n", file=sys.stderr, flush=True)
        os._exit(1)  # Snakemake would wrap any exception in a traceback


def _planning_time(name: str, now: int | None) -> str:
    """Kept beside the plan for cluster jobs. Inside it, it would rerun the tables every time."""
    file = plan_file(name).with_name(".planned_at")
    if now is not None:
        write_text(file, str(now))
    return file.read_text()


class Run:
    def __init__(self, given: Mapping[str, Any], files: Sequence[PathLike], is_main: bool) -> None:
        """Plan the experiment. Cluster jobs, which are not `is_main`, read the stored plan."""
        self.jobs: dict[tuple[str, str], Job] = {}
        self.console = Console(self._describe)
        self._plans: dict[str, Plan] = {}
        self._requested: list[Plan] = []
        self._experiment: Experiment | None = None
        self._prints = Fingerprints()
        self._is_alone = True
        started = time.time_ns()
        with stopping_on_bad_input():
            self.config = config = load_config(given, [os.path.relpath(file) for file in files])
            if config.archive:
                config.name = name_for_rebuild(config.archive, given.get("name") and config.name)
            if is_main:
                self._is_alone = release_stale_locks()
                with remembering_code(Path(FINGERPRINTS, "code.json")):
                    self._experiment = (
                        plan_rebuild(config)
                        if config.archive
                        else plan_experiment(config, self._prints)
                    )
                    self._adopt(self._experiment)
            os.environ[PLANNED_AT] = _planning_time(config.name, started if is_main else None)
        self.parts = parts_of(config)

    @property
    def torch_build(self) -> str:
        device = self.config.device
        return "cuda" if device == "cuda" or (device == "auto" and visible_gpus()) else "cpu"

    def plan(self, name: str | None = None) -> Plan:
        name = name or self.config.name
        if name not in self._plans:
            self._index(read_plan(plan_file(name)))
        return self._plans[name]

    def job(self, rule: str, name: str) -> Job:
        self.plan(name if rule in PUBLISHING_RULES and self._experiment is None else None)
        return self.jobs[rule, name]

    def targets(self, part: str | None = None) -> list[str]:
        """What the whole experiment, or one part of it, publishes."""
        plan = self._plan_of(part)
        if plan not in self._requested:
            self._requested.append(plan)
            self._announce(plan)
        wanted = PUBLISHING_RULES.keys() - {"pack_archive"}
        return [job.output for job in plan.jobs if job.rule in wanted]

    def plan_files(self, targets: Iterable[str]) -> list[str]:
        """The stored plans of the parts among `targets`, or else of the whole experiment."""
        parts: Sequence[str | None] = sorted(set(targets) & set(self.parts))
        return [str(plan_file(self._plan_of(part).name)) for part in parts or [None]]

    def require_alone(self) -> list[str]:
        """As a rule's input function, stop if another run is using the cache."""
        with stopping_on_bad_input():
            if not self._is_alone:
                raise InputError("Another run is alive in this folder. Try again once it ends.")
        return []

    def finish(self) -> None:
        """Record the results of a run that succeeded, and show them."""
        for plan in self._requested:
            if (plan.folder / "report.html").exists():
                for old, new in plan.set_aside_unplanned().items():
                    print(f"{old} is from an earlier configuration, and was moved to {new}")
                plan.record_outputs(self._prints)
                print(f"\n{(plan.folder / 'tables' / 'summary.txt').read_text('utf-8')}")
                for job in plan.jobs:
                    shown = job.rule in PUBLISHING_RULES and job.rule != "describe_experiment"
                    if shown and Path(job.output).exists():
                        print(f"  {job.output}{'/' if Path(job.output).is_dir() else ''}")

    def fail(self) -> None:
        for error in self.console.errors:
            print(f"\n{error}\n", file=sys.stderr)
        for plan in self._requested:
            if (plan.folder / "report.html").exists():
                print(f"What {plan.folder}/ holds may be from an earlier run.", file=sys.stderr)

    def _plan_of(self, part: str | None) -> Plan:
        if part and self._experiment:
            with stopping_on_bad_input():
                return self._adopt(self._experiment.part(part))
        return self.plan()

    def _adopt(self, experiment: Experiment) -> Plan:
        name = experiment.config.name
        if name not in self._plans:
            published = publish(experiment)
            config = published[0].arguments["outline"]["config"]
            plan = Plan(name, config, experiment.not_run, experiment.jobs.upstream_of(published))
            plan.save()
            self._index(plan)
            for file in plan.reset_if_damaged(self._prints)[:5]:
                print(
                    f"{file} is not as the workflow wrote it; it will be remade.", file=sys.stderr
                )
        return self._plans[name]

    def _index(self, plan: Plan) -> None:
        self._plans[plan.name] = plan
        self.jobs |= {(job.rule, job.name): job for job in plan.jobs}

    def _announce(self, plan: Plan) -> None:
        for dataset, reason in {e["dataset"]: e["reason"] for e in plan.not_run}.items():
            print(f"Not run: {dataset}. {reason}", file=sys.stderr)

    def _describe(self, log: str) -> str:
        names = (f"{job.rule} {job.label}" for job in self.jobs.values() if job.log == log)
        return next(names, Path(log).stem)
