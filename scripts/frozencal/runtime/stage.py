"""Run a planned job: call its stage with its arguments."""

import inspect
import os
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from typing import Any

from pydantic import validate_call

from frozencal.plan.jobs import CELL_RULES
from frozencal.runtime import spares
from frozencal.runtime.gpus import claim_gpu
from frozencal.runtime.job import run_logged
from frozencal.runtime.orders import ON_CLUSTER_VARIABLE, current_orders


def run_job(output: str, log: str, threads: int) -> int:
    """Make `output`, and return the exit status."""
    job = current_orders().jobs[output]
    may_be_grouped = ON_CLUSTER_VARIABLE in os.environ and job.rule in CELL_RULES

    def work() -> None:
        if job.takes_device:
            claim_gpu()
        run_stage(job.rule, output, threads, job.arguments)
        if may_be_grouped:
            spares.keep(output)

    return 0 if may_be_grouped and spares.restore(output) else run_logged(log, work)


def run_stage(rule: str, output: str, threads: int, arguments: Mapping[str, Any]) -> None:
    run = load_stage(rule)
    if "threads" in inspect.signature(run).parameters:
        arguments = {**arguments, "threads": threads}
    run(output=output, **arguments)


@cache
def load_stage(rule: str) -> Callable[..., object]:
    """The stage's `run`, made to turn plain values into the records that it is annotated with."""
    run: Callable[..., object] = validate_call(import_module(f"frozencal.stages.{rule}").run)
    return run
