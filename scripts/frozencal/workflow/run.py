"""One invocation of Snakemake, and what its rules ask about their jobs.

Until `start`, a run changes nothing that another run reads, but to adopt an earlier release's work.
"""

import logging
import os
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from frozencal.errors import InputError, printable
from frozencal.files import CACHE, PLANNED_AT, PLANNED_HASHES, Fingerprints
from frozencal.migrations.cache import adopt_old_work
from frozencal.registry import PACKAGE
from frozencal.workflow import costs
from frozencal.workflow.code_keys import source_files
from frozencal.workflow.experiment import Planner
from frozencal.workflow.jobs import (
    GPU_SHARES,
    RUN_PLANS_VARIABLE,
    Job,
    Plan,
    current_run_plans,
    is_cached,
    plan_file,
    write_run_plans,
)
from frozencal.workflow.live_runs import EVERYTHING, LiveRun
from frozencal.workflow.results_folder import (
    ResultsFolder,
    published_path,
    set_aside_unplanned,
)
from frozencal.workflow.snakemake_internals import Console, Internals
from frozencal.workflow.warm_server import offer_warm_starts
from frozencal.workflow.worker import ON_CLUSTER_VARIABLE, drop_unneeded_spares, visible_gpus

_NOT_FOR_READING = {"describe_experiment", "link_features", "link_logits"}


@contextmanager
def stopping_on_bad_input() -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        print(f"\n{printable(error)}\n", file=sys.stderr, flush=True)
        os._exit(1)  # Snakemake would wrap any exception in a traceback


class Invocation:
    def __init__(self, snakemake: Internals, config: Mapping[str, Any]) -> None:
        self.snakemake, self._console = snakemake, Console()
        self._planner: Planner | None = None
        self._live: LiveRun | None = None
        self._plans: dict[str, Plan] = {}
        self._jobs: dict[tuple[str, str], Job] = {}
        self._folders: dict[str, ResultsFolder] = {}
        self._requested: dict[str, Plan] = {}
        with stopping_on_bad_input():
            if snakemake.is_leading:
                self._lead(config)
            else:  # a cluster job takes the plans from the leading process
                os.environ[ON_CLUSTER_VARIABLE] = "1"
                offer_warm_starts()
                self.plans = current_run_plans()
            os.environ[PLANNED_AT] = str(self.plans.planned_at)
            os.environ[PLANNED_HASHES] = str(_planned_hashes())
            for plan in self.plans.plans.values():
                self._index(plan)

    def _lead(self, config: Mapping[str, Any]) -> None:
        Console.stop_on_interrupt()
        live = self._live = None if self.snakemake.is_dry else LiveRun()
        is_alone = live is not None and live.is_alone()
        self._planner = Planner(config, self.snakemake.config_files, may_download=is_alone)
        self.plans = self._planner.plans
        os.environ[RUN_PLANS_VARIABLE] = "none"  # a dry run starts no job
        if live:
            resolved = self._planner.whole.config.model_dump(exclude_none=True)
            adopt_old_work(resolved, self.plans.jobs)
            os.environ[RUN_PLANS_VARIABLE] = str(live.folder / "plans.json")
            write_run_plans(os.environ[RUN_PLANS_VARIABLE], self.plans)
            Fingerprints().of_files(PACKAGE, source_files())
            Fingerprints().copy_to(_planned_hashes())
            offer_warm_starts()

    @property
    def name(self) -> str:
        return self.plans.plans[""].name

    def plan(self, name: str) -> Plan:
        return self._plans[name]

    def job(self, name: str, rule: str = "") -> Job:
        """A cached job's name holds its key. An experiment's name needs a rule as well."""
        return self._jobs.get((name, rule)) or self._jobs[name, ""]

    def is_stale(self, name: str) -> bool:
        """Whether results/<name>/ holds another plan's files, or damaged ones."""
        return name in self._folders and self._folders[name].is_stale

    def targets(self, part: str = "") -> list[str]:
        """What the whole experiment, or one part of it, publishes."""
        self.add_parts([part])
        plan = self.plans.plans[part]
        if plan.name not in self._requested:
            self._requested[plan.name] = plan
            for entry in plan.not_run:
                _tell(f"Not run: {entry.dataset}. {entry.reason}")
            for file in self._folders[plan.name].damaged[:5]:
                _tell(f"{file} is not as the workflow wrote it; it will be remade.")
        return [job.output for job in _published(plan) if job.rule != "pack_archive"]

    def add_parts(self, targets: Collection[str]) -> list[str]:
        """Plan the parts among `targets`. As a rule's input function, it asks for no file."""
        for part in self.plans.parts:
            if part in targets and part not in self.plans.plans and self._planner:
                with stopping_on_bad_input():
                    plan = self._planner.whole.part(part).plan()
                    self.plans = replace(self.plans, plans=self.plans.plans | {part: plan})
                    self._index(plan)
                    if self._live:
                        write_run_plans(os.environ[RUN_PLANS_VARIABLE], self.plans)
        return []

    def start(self, logger: logging.Logger) -> None:
        """Claim the files that this run uses. Snakemake has touched none of them yet."""
        assert self._live
        self.snakemake.drop_default_rate_limit()
        outputs = self.snakemake.outputs_to_make()
        with stopping_on_bad_input():
            writes = [EVERYTHING] if "clean" in self.snakemake.targets else outputs
            self._live.claim(self.snakemake.inputs_to_read(), writes)
            self._console.install(logger, self.plans.jobs)
            for name, plan in self._plans.items():
                if any(job.output in outputs for job in _published(plan)):
                    self._folders[name].begin()

    def finish(self) -> None:
        """Record the results of a run that succeeded, and show them."""
        self._tidy()
        for name, plan in self._requested.items():
            if (plan.folder / "report.html").exists():
                _tell_moved(set_aside_unplanned(plan))
                self._folders[name].finish()
                _show_results(plan)
                mark = published_path(plan, "export_models") / ".exported"
                if self._folders[name].models_set_aside() and mark.exists():
                    print(printable(mark.read_text("utf-8")), end="")  # the new against the old

    def fail(self) -> None:
        self._console.show_errors()
        self._tidy()
        for plan in self._requested.values():
            if (plan.folder / "report.html").exists() and not self._console.was_interrupted:
                _tell(f"What {plan.folder}/ holds may be from an earlier run.")

    def _index(self, plan: Plan) -> None:
        self._plans[plan.name] = plan
        self._jobs |= {(j.name, "" if is_cached(j.rule) else j.rule): j for j in plan.jobs}
        if self._planner:
            self._folders[plan.name] = ResultsFolder(plan, Fingerprints())

    def _tidy(self) -> None:
        drop_unneeded_spares(job.output for job in self.plans.jobs)
        for folder in self._folders.values():
            _tell_moved(folder.models_set_aside())


def _planned_hashes() -> Path:
    return Path(os.environ[RUN_PLANS_VARIABLE]).with_name("hashes")


def _published(plan: Plan) -> list[Job]:
    return [job for job in plan.jobs if not is_cached(job.rule)]


def _show_results(plan: Plan) -> None:
    print(f"\n{(plan.folder / 'tables' / 'summary.txt').read_text('utf-8')}")
    for job in _published(plan):
        if job.rule not in _NOT_FOR_READING and (path := published_path(plan, job.rule)).exists():
            print(f"  {path}{'/' if path.is_dir() else ''}")


def _tell_moved(moved: Mapping[Path, Path]) -> None:
    for old, new in moved.items():
        _tell(f"The earlier {old} was moved to {new}")


def _tell(message: str) -> None:
    print(printable(message), file=sys.stderr)


Wildcards = Any  # Snakemake's; `job` in the cached rules and `name` in the others
InputFunction = Callable[[Wildcards], list[str]]

_SHORT_CELLS = "short_cells"  # its `group-components` setting sizes every group of short jobs


class Lookup:
    """What a rule asks about its job. Rules take these methods as functions of their wildcards."""

    def __init__(self, run: Invocation, ancient: Callable[[str], str]) -> None:
        self._run, self._snakemake, self._ancient = run, run.snakemake, ancient
        if run.plans.torch_build == "cuda":
            shares = GPU_SHARES * max(1, len(visible_gpus()))
            self._snakemake.provide("gpu_shares", shares, unless_given=True)

    def planned(self, field: str, of: str = "") -> InputFunction:
        """The files in one field of the job's stage. A rule with a fixed output says who it is."""

        def of_cached_job(wildcards: Wildcards) -> list[str]:
            job = self._run.job(wildcards.job)
            inputs = job.inputs_in(field)
            # A finished job waits for no missing file, or it would rerun when that file is made.
            if os.path.exists(job.output) and not self._snakemake.is_forcing:
                inputs = [path for path in inputs if os.path.exists(path)]
            return [self._ancient(path) for path in inputs]  # the key covers their content

        def of_published_job(wildcards: Wildcards) -> list[str]:
            # A cached file that is made again has to republish; one made for the first time will.
            return [
                self._ancient(p) if p.startswith(f"{CACHE}/") and not os.path.exists(p) else p
                for p in self._run.job(wildcards.name, of).inputs_in(field)
            ]

        return of_published_job if of else of_cached_job

    def latest_plan(self, of: str) -> InputFunction:
        """Remake a file with a fixed name if the plan is newer than it, or about to be replaced."""

        def inputs(wildcards: Wildcards) -> list[str]:
            if not self._run.is_stale(wildcards.name):
                return [str(plan_file(wildcards.name))]
            if os.path.exists(output := self._run.job(wildcards.name, of).output):
                self._snakemake.force(output)
            return []

        return inputs

    def finished_jobs(self, wildcards: Wildcards) -> list[str]:
        """An experiment's cached files that are there already.

        When Snakemake remakes one, after a kill or by --forcerun, it expects that job to trigger
        all later ones. Through ancient inputs it does not, so these do.
        """
        cached = (job.output for job in self._run.plan(wildcards.name).jobs if is_cached(job.rule))
        return [output for output in cached if os.path.exists(output)]

    def threads(self, wildcards: Wildcards, rulename: str) -> int:
        return self._run.job(wildcards[0], rulename).cost.threads

    def memory(self, wildcards: Wildcards, rulename: str, attempt: int) -> int:
        job = self._run.job(wildcards[0], rulename)
        return costs.megabytes_allowed(job, self._run.plans.asks_for_gpus) * attempt

    def minutes(self, wildcards: Wildcards, rulename: str, attempt: int) -> int:
        job = self._run.job(wildcards[0], rulename)
        return costs.minutes_allowed(job, self._run.plans.asks_for_gpus) * attempt

    def gpu_shares(self, wildcards: Wildcards, rulename: str) -> int:
        planned = self._run.job(wildcards[0], rulename).cost.gpu_shares
        return self.one_at_a_time_in_group(wildcards) or planned

    def one_at_a_time_in_group(self, _wildcards: Wildcards) -> int:
        """On a cluster a job takes all of its allocation's GPU shares, and elsewhere none.

        A group then asks for one job's memory and GPU, and for the sum of their times.
        """
        if self._snakemake.is_local:
            return 0
        self._snakemake.provide("gpu_shares", GPU_SHARES)
        return GPU_SHARES

    def short_cells(self, wildcards: Wildcards) -> str | None:
        """The group in which short cells share an allocation, and one start-up."""
        return self._group(_SHORT_CELLS, self._run.job(wildcards.job))

    def short_jobs_of_setting(self, wildcards: Wildcards) -> str | None:
        """A group starts once all its inputs are there, so it waits for no other setting."""
        job = self._run.job(wildcards.job)
        dataset, backbone, *_ = job.label.split("/")
        name = f"{job.rule}-{dataset}-{backbone}"
        if job.arguments.get("view", {}).get("kind") == "damaged":
            name += "-damaged"  # in a race these wait for the scores of the others
        return self._group(name, job)

    def _group(self, name: str, job: Job) -> str | None:
        self._snakemake.size_group(name, like=_SHORT_CELLS)
        return name if costs.is_short(job, self._run.plans.asks_for_gpus) else None
