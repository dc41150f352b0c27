"""One invocation of Snakemake. Until `start`, it writes nothing that another run reads."""

import logging
import os
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from frozencal.errors import InputError
from frozencal.files import PLANNED_AT, Fingerprints, PathLike
from frozencal.plan.jobs import PUBLISHING_RULES, Job, output_of
from frozencal.plan.stored import Plan
from frozencal.plan.upgrade import note_first_run
from frozencal.runtime import outdated, spares
from frozencal.runtime.console import Console
from frozencal.runtime.locks import mark_alive, release_stale_locks
from frozencal.runtime.orders import (
    ON_CLUSTER_VARIABLE,
    ORDERS_VARIABLE,
    Orders,
    current_orders,
    new_orders_file,
    remove_earlier_orders,
    write_orders,
)
from frozencal.runtime.planning import Planner
from frozencal.runtime.published import Published
from frozencal.runtime.warm.folder import offer_warm_starts

_NOT_FOR_READING = {"describe_experiment", "link_features", "link_logits"}


@contextmanager
def stopping_on_bad_input() -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        print(f"\n{error}\n", file=sys.stderr, flush=True)
        os._exit(1)  # Snakemake would wrap any exception in a traceback


class Invocation:
    def __init__(self, orders: Orders, planner: Planner | None = None) -> None:
        self.orders, self._planner = orders, planner
        self._plans: dict[str, Plan] = {}
        self._cached: dict[str, Job] = {}
        self._published: dict[str, Published] = {}
        self._requested: dict[str, Plan] = {}
        self._kept_models: dict[str, Path] = {}
        self._orders_file: Path | None = None
        self._is_alone = True
        self._console = Console()
        os.environ[PLANNED_AT] = str(orders.planned_at)
        for plan in orders.plans.values():
            self._index(plan)

    @classmethod
    def lead(
        cls, config: Mapping[str, Any], files: Sequence[PathLike], *, is_dry: bool
    ) -> "Invocation":
        """Plan the experiment, in the process that the user started."""
        Console.stop_on_interrupt()
        with stopping_on_bad_input():
            is_alone = release_stale_locks()
            if not is_dry:
                mark_alive()
            planner = Planner(config, files, may_download=is_alone and not is_dry)
            run = cls(planner.orders(), planner)
            orders_file = new_orders_file()
            os.environ[ORDERS_VARIABLE] = str(orders_file)
            if not is_dry:
                run._is_alone = is_alone
                if is_alone:
                    remove_earlier_orders()
                run._orders_file = orders_file
                write_orders(orders_file, run.orders)
                offer_warm_starts()
        return run

    @classmethod
    def follow(cls) -> "Invocation":
        """Take the plan from the leading process, as a cluster job does."""
        with stopping_on_bad_input():
            os.environ[ON_CLUSTER_VARIABLE] = "1"
            offer_warm_starts()
            return cls(current_orders())

    @property
    def name(self) -> str:
        return self.orders.plans[""].name

    def plan(self, name: str) -> Plan:
        return self._plans[name]

    def cached_job(self, name: str) -> Job:
        return self._cached[name]

    def publishing_job(self, rule: str, name: str) -> Job:
        return self.orders.jobs[output_of(rule).format(name=name)]

    def is_stale(self, name: str) -> bool:
        """Whether results/<name>/ holds another plan's files, or damaged ones."""
        return name in self._published and self._published[name].is_stale

    def targets(self, part: str = "") -> list[str]:
        """What the whole experiment, or one part of it, publishes."""
        self.add_parts([part])
        plan = self.orders.plans[part]
        if plan.name not in self._requested:
            self._requested[plan.name] = plan
            for entry in plan.not_run:
                _tell(f"Not run: {entry.dataset}. {entry.reason}")
            for file in self._published[plan.name].damaged[:5]:
                _tell(f"{file} is not as the workflow wrote it; it will be remade.")
        wanted = PUBLISHING_RULES.keys() - {"pack_archive"}
        return [job.output for job in plan.jobs if job.rule in wanted]

    def add_parts(self, targets: Collection[str]) -> list[str]:
        """Plan the parts among `targets`. As a rule's input function, it asks for no file."""
        for part in self.orders.parts:
            if part in targets and part not in self.orders.plans and self._planner:
                with stopping_on_bad_input():
                    plan = self._planner.part(part)
                    self.orders = replace(self.orders, plans=self.orders.plans | {part: plan})
                    self._index(plan)
                    if self._orders_file:
                        write_orders(self._orders_file, self.orders)
        return []

    def require_alone(self) -> list[str]:
        """As a rule's input function, stop if another run is using the cache."""
        with stopping_on_bad_input():
            if not self._is_alone:
                raise InputError("Another run is alive in this folder. Try again once it ends.")
        return []

    def start(self, logger: logging.Logger, outputs: Collection[str]) -> None:
        """Prepare to make `outputs`. By now Snakemake has locked them against other runs."""
        self._console.install(logger, self.orders.jobs.values())
        with stopping_on_bad_input():
            note_first_run()
            for name, plan in self._plans.items():
                rules = {job.rule for job in plan.jobs if job.output in outputs}
                if rules & PUBLISHING_RULES.keys():
                    self._published[name].begin()
                if "export_models" in rules and (kept := outdated.keep_models(plan)):
                    self._kept_models[name] = kept

    def finish(self) -> None:
        """Record the results of a run that succeeded, and show them."""
        self._tidy()
        for name, plan in self._requested.items():
            if (plan.folder / "report.html").exists():
                _tell_moved(outdated.set_aside_unplanned(plan))
                self._published[name].finish()
                _show_results(plan)

    def fail(self) -> None:
        self._console.show_errors()
        self._tidy()
        for plan in self._requested.values():
            if (plan.folder / "report.html").exists() and not self._console.was_interrupted:
                _tell(f"What {plan.folder}/ holds may be from an earlier run.")

    def _index(self, plan: Plan) -> None:
        self._plans[plan.name] = plan
        self._cached |= {job.name: job for job in plan.jobs if job.rule not in PUBLISHING_RULES}
        if self._planner:
            self._published[plan.name] = Published(plan, Fingerprints())

    def _tidy(self) -> None:
        spares.drop_unneeded(self.orders.jobs)
        for name, kept in self._kept_models.items():
            _tell_moved(outdated.drop_unchanged_models(self._plans[name], kept))


def _show_results(plan: Plan) -> None:
    print(f"\n{(plan.folder / 'tables' / 'summary.txt').read_text('utf-8')}")
    for job in plan.jobs:
        is_shown = job.rule in PUBLISHING_RULES.keys() - _NOT_FOR_READING
        if is_shown and Path(job.output).exists():
            print(f"  {job.output}{'/' if Path(job.output).is_dir() else ''}")


def _tell_moved(moved: Mapping[Path, Path]) -> None:
    for old, new in moved.items():
        _tell(f"The earlier {old} was moved to {new}")


def _tell(message: str) -> None:
    print(message, file=sys.stderr)
