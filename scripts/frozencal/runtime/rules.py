"""The functions through which a Snakemake rule finds its job in the plan."""

import os
from collections.abc import Callable, Iterable
from typing import Any

from frozencal.files import CACHE
from frozencal.plan.jobs import CACHED_RULES, PUBLISHING_RULES, Job
from frozencal.plan.stored import plan_file
from frozencal.runtime import resources
from frozencal.runtime.run import Invocation

Wildcards = Any  # Snakemake's; `job` in the cached rules and `name` in the others
InputFunction = Callable[[Wildcards], list[str]]


class Lookup:
    def __init__(
        self,
        run: Invocation,
        ancient: Callable[[str], str],
        force: Callable[[str], None],
        is_forcing: Callable[[], object],
    ) -> None:
        """`force` has Snakemake make a file again; `is_forcing` says if the user asked for that."""
        self._run, self._ancient = run, ancient
        self._force, self._is_forcing = force, is_forcing

    def planned(self, argument: str) -> InputFunction:
        """The files in one argument of a cached rule's job.

        They are marked ancient, because the job's key already covers their content.
        """

        def inputs(wildcards: Wildcards) -> list[str]:
            job = self._run.cached_job(wildcards.job)
            return self._awaited(job, job.inputs_in(argument))

        return inputs

    def argument(self, name: str) -> Callable[[Wildcards], object]:
        return lambda wildcards: self._run.cached_job(wildcards.job).arguments.get(name)

    def outputs_of(self, rule: str) -> InputFunction:
        """All that a cached rule makes for one experiment."""
        return lambda wildcards: [
            self._for_publishing(job.output)
            for job in self._run.plan(wildcards.name).jobs
            if job.rule == rule
        ]

    def complete_inputs(self, rules: Iterable[Any]) -> None:
        """Have each job wait for all that the plan says it rests on, named in its rule or not."""
        for rule in rules:
            if rule.name in CACHED_RULES or rule.name in PUBLISHING_RULES:
                rule.set_input(self._unnamed_inputs(rule.name, list(rule.input)))

    def threads(self, wildcards: Wildcards, rulename: str) -> int:
        return self._job(rulename, wildcards).cost.threads

    def memory(self, wildcards: Wildcards, rulename: str, attempt: int) -> int:
        job = self._job(rulename, wildcards)
        return resources.megabytes_allowed(job, self._run.orders.asks_for_gpus) * attempt

    def minutes(self, wildcards: Wildcards, rulename: str, attempt: int) -> int:
        job = self._job(rulename, wildcards)
        return resources.minutes_allowed(job, self._run.orders.asks_for_gpus) * attempt

    def _unnamed_inputs(self, rule: str, declared: list[Any]) -> InputFunction:
        def inputs(wildcards: Wildcards) -> list[str]:
            known = set()
            for item in declared:
                if callable(item):
                    known.update(item(wildcards))
                else:
                    known.add(item.replace("{name}", wildcards[0]))
            job = self._job(rule, wildcards)
            if rule not in PUBLISHING_RULES:
                return self._awaited(job, [path for path in job.inputs if path not in known])
            # A fixed name has no key to show that the file is another plan's.
            if self._run.is_stale(job.name) and os.path.exists(job.output):
                self._force(job.output)
            paths = dict.fromkeys([*job.inputs, *self._triggers(job)])
            return [self._for_publishing(path) for path in paths if path not in known]

        return inputs

    def _awaited(self, job: Job, inputs: list[str]) -> list[str]:
        """A finished job waits for no missing file, or it would rerun when that file is made."""
        if os.path.exists(job.output) and not self._is_forcing():
            inputs = [path for path in inputs if os.path.exists(path)]
        return [self._ancient(path) for path in inputs]

    def _for_publishing(self, path: str) -> str:
        """A cached file that is made again has to republish; one made for the first time will."""
        is_new = path.startswith(f"{CACHE}/") and not os.path.exists(path)
        return self._ancient(path) if is_new else path

    def _triggers(self, job: Job) -> list[str]:
        """The files whose dates rerun a job with a fixed name."""
        triggers = [] if self._run.is_stale(job.name) else [str(plan_file(job.name))]
        if job.rule == "describe_experiment":
            # When Snakemake remakes a cached file, after a kill or by --forcerun, it expects that
            # job to trigger all later ones. Through ancient inputs it does not, so these do.
            cached = (j for j in self._run.plan(job.name).jobs if j.rule not in PUBLISHING_RULES)
            triggers += [each.output for each in cached if os.path.exists(each.output)]
        return triggers

    def _job(self, rule: str, wildcards: Wildcards) -> Job:
        if rule in PUBLISHING_RULES:
            return self._run.publishing_job(rule, wildcards.name)
        return self._run.cached_job(wildcards.job)
