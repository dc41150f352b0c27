"""The functions through which a Snakemake rule finds its job in the plan."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from frozencal.plan.jobs import PUBLISHING_RULES, Job, log_of, output_of
from frozencal.plan.stored import plan_file
from frozencal.runtime.run import Run
from frozencal.storage.files import Record
from frozencal.storage.places import CACHE

# Slow on purpose: a time limit that is too short costs more than one that is too long.
_FLOPS_PER_THREAD = 1e10
_FLOPS_PER_GPU = 5e11
_SHORT_SECONDS = 120


@dataclass(frozen=True)
class Planned:
    run: Run
    rule: str
    ancient: Callable[[str], Any]

    @property
    def output(self) -> str:
        return output_of(self.rule)

    @property
    def log(self) -> str:
        return log_of(self.rule)

    def inputs(self, wildcards: Any) -> list[Any]:
        """A keyed file never changes, so its date says nothing; the plan's date says it all."""
        job = self._job(wildcards)
        dated = self._already_cached(job.name) if self.rule == "describe_experiment" else []
        inputs = [
            self.ancient(path) if path.startswith(f"{CACHE}/") else path
            for path in job.inputs
            if path not in dated
        ]
        if self.rule in PUBLISHING_RULES:
            inputs += [*dated, str(plan_file(job.name))]
        return inputs

    def arguments(self, wildcards: Any) -> Record:
        return self._job(wildcards).arguments

    def threads(self, wildcards: Any) -> int:
        return self._job(wildcards).cost.threads

    def mem_mb(self, wildcards: Any, attempt: int) -> int:
        return math.ceil(self._job(wildcards).cost.memory_mb * attempt)

    def runtime(self, wildcards: Any, attempt: int) -> int:
        """Minutes."""
        return math.ceil(5 + self._seconds(wildcards) / 60) * attempt

    def gpu(self, wildcards: Any) -> int:
        return int(self.run.config.device == "cuda")

    def group(self, wildcards: Any) -> str | None:
        """On a cluster, short cells share an allocation."""
        return "short_cells" if self._seconds(wildcards) < _SHORT_SECONDS else None

    def _already_cached(self, name: str) -> list[str]:
        """Remaking one of these, after a kill or by --forcerun, must lead on to the tables.

        Snakemake looks at no job downstream of one that it reruns, expecting that one to trigger
        them, which through `ancient` inputs it does not.
        """
        cached = (job for job in self.run.plan(name).jobs if job.rule not in PUBLISHING_RULES)
        return [job.output for job in cached if os.path.exists(job.output)]

    def _seconds(self, wildcards: Any) -> float:
        cost = self._job(wildcards).cost
        rate = _FLOPS_PER_GPU if self.gpu(wildcards) else _FLOPS_PER_THREAD * cost.threads
        return 3 * cost.seconds + cost.flops / rate

    def _job(self, wildcards: Any) -> Job:
        return self.run.job(self.rule, wildcards[0])
