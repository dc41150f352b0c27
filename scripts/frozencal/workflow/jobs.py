"""Stages, the jobs that run them, the keys that name their outputs, and plans of jobs."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, TypeAdapter

from frozencal.config.checks import topics_of_rules
from frozencal.files import (
    CACHE,
    RESULTS,
    PathLike,
    Record,
    digest,
    from_plain,
    read_json,
    seal,
    write_text,
)
from frozencal.workflow.code_keys import part_key

LOGS = f"{CACHE}/logs"
KEY_LENGTH = 12
GPU_SHARES = 4  # of one GPU: training a head or a prompt takes one, and a whole network all

T = TypeVar("T")
_UNKEYED = "unkeyed"
Unkeyed = Annotated[T, _UNKEYED]  # a field that cannot change a stage's result, such as the device


class Stage:
    """What a rule runs. `rule probe_cell` in rules/probing.smk is `ProbeCell` in probing.py.

    A stage is a frozen dataclass, whose fields are its job's arguments. Each enters the key unless
    it is `Unkeyed`. A field `threads` is filled in by Snakemake. What is slow to import is imported
    in the stage's own methods, where planning never meets it and the warm server finds it.
    """

    writes: ClassVar[str]  # its rule's output
    code_left_out: ClassVar[tuple[str, ...]] = ()  # of its key; see code_keys.py
    keyed_module: ClassVar[str] = ""  # if set, its code enters the key in place of the stage's
    reads_lost_inputs: ClassVar[bool] = False  # if not, it is skipped for one; see lost.py

    def run(self, output: str) -> None:
        raise NotImplementedError


def stage_rules() -> list[str]:
    """The rules that run a stage, in the order in which they are written."""
    return [rule for rule, topic in topics_of_rules().items() if topic != "targets"]


@cache
def stage_class(rule: str) -> type[Stage]:
    """Only its own topic is imported, so that a job starts quickly."""
    topic = import_module(f"{__package__}.{topics_of_rules()[rule]}")
    found: type[Stage] = getattr(topic, rule.title().replace("_", ""))
    return found


def load_stage(rule: str, arguments: Record) -> Stage:
    """Turn plain values into the records that the stage's fields are annotated with."""
    return _validator(rule).validate_python(arguments)


@cache
def _validator(rule: str) -> TypeAdapter[Stage]:
    return TypeAdapter(stage_class(rule))


@cache
def code_key(rule: str) -> str:
    stage = stage_class(rule)
    if stage.keyed_module:
        return part_key(stage.keyed_module, without=stage.code_left_out)
    module = f"workflow/{topics_of_rules()[rule]}.py"
    return part_key(module, stage.__name__, without=stage.code_left_out)


def is_cached(rule: str) -> bool:
    """Whether its outputs are named by keys. The others are published under results/<name>/."""
    return stage_class(rule).writes.startswith(f"{CACHE}/")


def cache_folder(rule: str) -> str:
    return Path(stage_class(rule).writes).parent.name


def log_of(rule: str) -> str:
    if is_cached(rule):
        return f"{LOGS}/{cache_folder(rule)}/{{job}}.log"
    return f"{RESULTS}/{{name}}/logs/{rule}.log"


@dataclass(frozen=True)
class Cost:
    """Rough needs of a job, for the scheduler and for `snakemake plan`. They enter no key."""

    flops: float = 0
    seconds: float = 5  # besides the arithmetic
    memory_mb: float = 1000
    disk_mb: float = 0
    download_mb: float = 0
    threads: int = 1
    gpu_shares: int = GPU_SHARES  # if it takes a device


@dataclass(frozen=True)
class Job:
    rule: str
    name: str  # the value of the rule's wildcard
    key: str
    inputs: list[str]
    arguments: Record  # the stage's fields, as JSON holds them
    cost: Cost = field(default_factory=Cost)

    @property
    def stage(self) -> Stage:
        return load_stage(self.rule, self.arguments)

    @property
    def label(self) -> str:
        return self.name.partition(f"-{self.key}")[0]

    @property
    def output(self) -> str:
        return stage_class(self.rule).writes.format(job=self.name, name=self.name)

    @property
    def log(self) -> str:
        return log_of(self.rule).format(job=self.name, name=self.name)

    @property
    def takes_device(self) -> bool:
        """Whether its work is done on the config's `device`, and not always on the CPU."""
        return "device" in self.arguments and self.rule != "extract_features"

    @property
    def passes_on_a_loss(self) -> bool:
        """Whether it is skipped if an input is that of a backbone which lost its race."""
        return is_cached(self.rule) and not stage_class(self.rule).reads_lost_inputs

    def inputs_in(self, argument: str) -> list[str]:
        """The outputs of other jobs that one argument holds, however deep."""
        inputs = set(self.inputs)
        texts = dict.fromkeys(texts_in(self.arguments[argument]))
        return [text for text in texts if text in inputs]

    def wait_for(self, argument: str, outputs: list["Output"]) -> None:
        """Add inputs that are planned later than this job, and are no part of its key."""
        self.arguments[argument] = [*map(str, outputs)]
        self.inputs.extend(self.arguments[argument])


class Output(str):
    """The path of a planned file. In a stage's fields it is an input, and counts as its key."""

    job: Job

    @classmethod
    def of(cls, job: Job) -> Self:
        output = cls(job.output)
        output.job = job
        return output


class UserFile(str):
    """The path of a user's file or folder. In a stage's fields it counts as its content."""

    fingerprint: str

    @classmethod
    def of(cls, path: str, fingerprint: str) -> Self:
        file = cls(path)
        file.fingerprint = fingerprint
        return file


class Jobs:
    """Every job of a plan. Asking twice for the same work gives the same job."""

    def __init__(self) -> None:
        self.by_output: dict[str, Job] = {}
        self._by_key: dict[str, Output] = {}

    def add(
        self,
        label: str,
        stage: Stage,
        cost: Cost | None = None,
        *,
        also_keyed: object = None,
        place: object = None,
    ) -> Output:
        """Plan a job. Its key covers the stage's code, its keyed fields and `also_keyed`.

        Paths that the output records are its `place`: they enter its name but not its key, so
        moving data reruns only this job and those that read it directly.
        """
        rule = re.sub(r"(?<=.)(?=[A-Z])", "_", type(stage).__name__).lower()
        values = [{name: getattr(stage, name) for name in _keyed_fields(rule)}, also_keyed]
        key = digest([code_key(rule), label, _plain(values, None)])[:KEY_LENGTH]
        if key not in self._by_key:
            inputs: list[str] = []
            arguments = _plain(stage, inputs)
            name = f"{as_path(label)}-{key}" if is_cached(rule) else label
            name += f"-{digest(place)[:6]}" if place else ""
            job = Job(rule, name, key, list(dict.fromkeys(inputs)), arguments, cost or Cost())
            self._by_key[key], self.by_output[job.output] = Output.of(job), job
        return self._by_key[key]

    def upstream_of(self, outputs: Iterable[str]) -> list[Job]:
        """The jobs that make `outputs`, and all that they rest on."""
        found: dict[str, Job] = {}
        pending = list(outputs)
        while pending:
            if (path := pending.pop()) not in found:
                found[path] = self.by_output[path]
                pending += found[path].inputs
        order = {rule: number for number, rule in enumerate(stage_rules())}
        return sorted(found.values(), key=lambda j: (not is_cached(j.rule), order[j.rule], j.name))


@cache
def _keyed_fields(rule: str) -> list[str]:
    stage: Any = stage_class(rule)
    return [f.name for f in fields(stage) if _UNKEYED not in getattr(f.type, "__metadata__", ())]


def _plain(value: Any, inputs: list[str] | None) -> Any:
    """A value as JSON holds it. Files become keys, or with `inputs` paths that are added to it."""
    if isinstance(value, Output):
        if inputs is None:
            return value.job.key
        inputs.append(str(value))
        return str(value)
    if isinstance(value, UserFile):
        return value.fingerprint if inputs is None else str(value)
    if isinstance(value, list | tuple):
        return [_plain(item, inputs) for item in value]
    if isinstance(value, dict):
        return {str(name): _plain(item, inputs) for name, item in value.items()}
    if is_dataclass(value) or isinstance(value, BaseModel):
        return _plain(vars(value), inputs)
    return value


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)


def as_path(label: str) -> str:
    """Make users' text, such as a domain's name, safe in a path. The key keeps labels apart."""
    parts = (re.sub(r"[^\w.-]", "_", part).strip(".") or "_" for part in label.split("/"))
    return "/".join(parts)


def keys_for(record: Any, section: BaseModel, elsewhere: Iterable[str]) -> Record:
    """The keys of a config's `section` that go into the dataclass `record`.

    That is all of them, but for those that go `elsewhere`. So a new key reaches its job and enters
    its key as soon as `record` has the field, and until then planning fails.
    """
    return section.model_dump(exclude=set(elsewhere) - field_names(record))


def field_names(record: Any) -> set[str]:
    return {each.name for each in fields(record)}


# An experiment's plan, and the file results/<name>/plan.json that holds it.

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


# The plans of one run, in a file for its jobs that no other run or dry run touches.

RUN_PLANS_VARIABLE = "FROZENCAL_RUN_PLANS"  # holds the file's path


@dataclass(frozen=True)
class RunPlans:
    parts: list[str]  # that can be asked for as targets
    plans: dict[str, Plan]  # of each part that is a target, and under "" of the whole experiment
    planned_at: int  # nanoseconds
    torch_build: str

    @property
    def jobs(self) -> list[Job]:
        return [job for plan in self.plans.values() for job in plan.jobs]

    def job(self, output: str) -> Job:
        """Names are compared first, since asking for a job's output imports its topic."""
        return next(job for job in self.jobs if job.name in output and job.output == output)

    @property
    def device(self) -> str:
        return self.plans[""].config.device

    @property
    def has_a_race(self) -> bool:
        return any(job.rule == "pick_winner" for job in self.plans[""].jobs)

    @property
    def asks_for_gpus(self) -> bool:
        """Whether a cluster is asked for them. `auto` cannot tell what another machine has."""
        return self.device == "cuda"


def write_run_plans(path: PathLike, plans: RunPlans) -> None:
    write_text(path, seal("run plans", json.loads(json.dumps(plans, default=vars))))


@cache
def current_run_plans() -> RunPlans:
    """Those of the run that started this process."""
    path = os.environ[RUN_PLANS_VARIABLE]
    return from_plain(RunPlans, read_json(path, "run plans"), path)
