"""What a run tells its jobs, in a file that no other run or dry run touches."""

import json
import os
import shutil
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from frozencal.files import from_plain, read_json, seal, write_text
from frozencal.plan.jobs import Job
from frozencal.plan.stored import Plan

ORDERS_VARIABLE = "FROZENCAL_ORDERS"  # holds the file's path
ON_CLUSTER_VARIABLE = "FROZENCAL_ON_CLUSTER"  # set for the jobs of a cluster's allocation

_FOLDER = Path(".snakemake", "frozencal.orders")


@dataclass(frozen=True)
class Orders:
    parts: list[str]
    plans: dict[str, Plan]  # of each part that is a target, and under "" of the whole experiment
    planned_at: int  # nanoseconds
    torch_build: str

    @cached_property
    def jobs(self) -> dict[str, Job]:
        """By their outputs."""
        return {job.output: job for plan in self.plans.values() for job in plan.jobs}

    @property
    def device(self) -> str:
        return self.plans[""].config.device

    @property
    def asks_for_gpus(self) -> bool:
        """Whether a cluster is asked for them. `auto` cannot tell what another machine has."""
        return self.device == "cuda"


def new_orders_file() -> Path:
    return _FOLDER / f"{os.urandom(8).hex()}.json"


def write_orders(path: Path, orders: Orders) -> None:
    content = {name: getattr(orders, name) for name in orders.__dataclass_fields__}
    write_text(path, seal("orders", json.loads(json.dumps(content, default=vars))))


@cache
def current_orders() -> Orders:
    """The orders of the run that started this process."""
    path = os.environ[ORDERS_VARIABLE]
    return from_plain(Orders, read_json(path, "orders"), path)


def remove_earlier_orders() -> None:
    shutil.rmtree(_FOLDER, ignore_errors=True)
