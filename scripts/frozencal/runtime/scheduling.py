"""How jobs share GPUs and a cluster's allocations. It is what sets Snakemake's own state."""

import sys
from typing import Any

from frozencal.plan.jobs import Job
from frozencal.runtime.gpus import visible_gpus
from frozencal.runtime.resources import GPU_SHARES, is_short
from frozencal.runtime.run import Invocation

Wildcards = Any  # Snakemake's

_SHORT_CELLS = "short_cells"  # its `group-components` setting sizes every group of short jobs
_DEFAULT_RATE_LIMIT = (100, 1)  # jobs, seconds


class Scheduling:
    """Rules take these methods as functions, since the executor is chosen after they are read."""

    def __init__(self, workflow: Any, run: Invocation) -> None:
        self._workflow, self._run = workflow, run
        if run.orders.torch_build == "cuda" and "gpu_shares" not in workflow.global_resources:
            workflow.register_resource("gpu_shares", GPU_SHARES * max(1, len(visible_gpus())))

    def cell_share(self, wildcards: Wildcards) -> int:
        """On one machine, four cells share a GPU."""
        return self.taking_turns(wildcards) or 1

    def taking_turns(self, _wildcards: Wildcards) -> int:
        """On a cluster a job takes all of its allocation's shares, so a group's run one by one.

        The group then asks for one job's memory and GPU, and for the sum of their times.
        """
        if self._workflow.is_main_process and self._workflow.local_exec:
            return 0
        self._workflow.register_resource("gpu_shares", GPU_SHARES)
        return GPU_SHARES

    def short_cells(self, wildcards: Wildcards) -> str | None:
        """The group in which short cells share an allocation, and one start-up."""
        return self._group(_SHORT_CELLS, self._run.cached_job(wildcards.job))

    def short_jobs_of_setting(self, wildcards: Wildcards) -> str | None:
        """A group starts once all its inputs are there, so it waits for no other setting."""
        job = self._run.cached_job(wildcards.job)
        dataset, backbone, *_ = job.label.split("/")
        return self._group(f"{job.rule}-{dataset}-{backbone}", job)

    def _group(self, name: str, job: Job) -> str | None:
        workflow = self._workflow
        sizes = dict(workflow.group_settings.group_components)
        if workflow.is_main_process:
            sizes.setdefault(name, sizes.get(_SHORT_CELLS, 1))
        else:
            # A cluster job is not told these settings. Without them, Slurm's would start a
            # Snakemake for each job of its group, and give up at the first that fails.
            sizes[name] = sys.maxsize
            workflow.execution_settings.keep_going = True
        workflow.group_settings.group_components = sizes
        return name if is_short(job, self._run.orders.asks_for_gpus) else None


def drop_default_rate_limit(scheduler: Any) -> None:
    """A limit that the user chose stays.

    Under any limit, each scheduling pass sets a timer for another. So every finished job adds a
    pass a second, and each pass works out the resources of all ready jobs anew.
    """
    limit = scheduler.job_rate_limiter
    if limit and (limit.max_jobs, limit.timespan) == _DEFAULT_RATE_LIMIT:
        scheduler.job_rate_limiter = None
