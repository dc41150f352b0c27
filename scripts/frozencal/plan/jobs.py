"""Jobs, and the keys that name their outputs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, is_dataclass
from pathlib import Path
from typing import Any

from frozencal.config.checks import STAGES
from frozencal.files import CACHE, RESULTS, Record, digest
from frozencal.plan.code_keys import code_key

LOGS = f"{CACHE}/logs"
BENCHMARKS = f"{CACHE}/benchmarks"
SPARES = f"{CACHE}/spares"
KEY_LENGTH = 12

# Where each cached rule writes: its folder in the cache, and its files' suffix.
CACHED_RULES = {
    "download_dataset": ("datasets", ""),
    "build_manifest": ("manifests", ".parquet"),
    "take_training_rows": ("training_rows", ".parquet"),
    "train_cnn": ("checkpoints", ".safetensors"),
    "train_miniature": ("miniatures", ""),
    "store_weights": ("weights", ".safetensors"),
    "encode_part": ("encoded_parts", ".json"),
    "extract_features": ("features", ".safetensors"),
    "import_features": ("imported_features", ".safetensors"),
    "prompt_cell": ("prompts", ".safetensors"),
    "few_shot_cell": ("few_shot_heads", ".safetensors"),
    "probe_cell": ("cells", ".parquet"),
    "select_probes": ("selections", ".json"),
    "fit_probes": ("probes", ".safetensors"),
    "predict_study": ("predictions", ".safetensors"),
    "score_study": ("scores", ".safetensors"),
    "compare_study": ("significance", ".parquet"),
    "build_model": ("models", ""),
    "test_model": ("finalists", ".safetensors"),
    "audit_data": ("audits", ".parquet"),
    "make_thumbnails": ("thumbnails", ".safetensors"),
    "unpack_archive": ("unpacked", ".bin"),
}
# Rules whose outputs have fixed names under results/<name>/.
PUBLISHING_RULES = {
    "describe_experiment": "experiment.json",
    "link_features": "features",
    "link_logits": "logits",
    "write_tables": "tables",
    "draw_figures": "figures",
    "write_report": "report.html",
    "export_models": "models",
    "label_images": "predictions.csv",
    "pack_archive": "artifact.zip",
}
CELL_RULES = {"probe_cell", "prompt_cell", "few_shot_cell"}


def output_of(rule: str) -> str:
    """A rule's output, with the wildcard `job` or `name`."""
    if rule in PUBLISHING_RULES:
        return f"{RESULTS}/{{name}}/{PUBLISHING_RULES[rule]}"
    folder, suffix = CACHED_RULES[rule]
    return f"{CACHE}/{folder}/{{job}}{suffix}"


def log_of(rule: str) -> str:
    if rule in PUBLISHING_RULES:
        return f"{RESULTS}/{{name}}/logs/{rule}.log"
    return f"{LOGS}/{CACHED_RULES[rule][0]}/{{job}}.log"


def usage_file(log: str | Path) -> Path:
    """Where the job that writes `log` notes its time, memory, device and library versions."""
    return Path(log).with_suffix(".usage.json")


def spare_file(output: str) -> Path:
    """Where a second copy of a cached file lies while a cluster could delete the first."""
    return Path(SPARES, Path(output).relative_to(CACHE))


@dataclass(frozen=True)
class Cost:
    """Rough needs of a job, for the scheduler and for `snakemake plan`. They enter no key."""

    flops: float = 0
    seconds: float = 5  # besides the arithmetic
    memory_mb: float = 1000
    disk_mb: float = 0
    download_mb: float = 0
    threads: int = 1


@dataclass(frozen=True)
class UserFile:
    """An argument that enters the key by its content, and reaches the job as its path."""

    path: str
    fingerprint: str


@dataclass(frozen=True)
class Job:
    rule: str
    name: str  # the value of the rule's wildcard
    key: str
    inputs: list[str]
    arguments: Record
    cost: Cost = field(default_factory=Cost)

    @property
    def label(self) -> str:
        return self.name.partition(f"-{self.key}")[0]

    @property
    def output(self) -> str:
        return output_of(self.rule).format(job=self.name, name=self.name)

    @property
    def log(self) -> str:
        return log_of(self.rule).format(job=self.name, name=self.name)

    @property
    def takes_device(self) -> bool:
        """Whether its work is done on the config's `device`, and not always on the CPU."""
        return "device" in self.arguments and self.rule != "extract_features"

    def inputs_in(self, argument: str) -> list[str]:
        """The outputs of other jobs that one argument holds, however deep."""
        inputs = set(self.inputs)
        texts = dict.fromkeys(_texts_in(self.arguments.get(argument)))
        return [text for text in texts if text in inputs]

    def wait_for(self, argument: str, jobs: list["Job"]) -> None:
        """Add inputs that are planned later than this job, and are no part of its key."""
        self.arguments[argument] = [job.output for job in jobs]
        self.inputs.extend(self.arguments[argument])


class Jobs:
    """Every job of a plan. Asking twice for the same work gives the same job."""

    def __init__(self) -> None:
        self.by_output: dict[str, Job] = {}
        self._by_key: dict[str, Job] = {}

    def add(
        self,
        rule: str,
        label: str,
        arguments: Record,
        *,
        unkeyed: Record | None = None,
        depends_on: Any = None,
        place: Any = None,
        cost: Cost | None = None,
        key: str | None = None,
    ) -> Job:
        """Plan a job. Other jobs, anywhere in its arguments, become its inputs.

        The key covers the rule's code, `arguments` and `depends_on`; the stage is called with
        `arguments` and `unkeyed`. Paths that the output records are its `place`: they enter its
        name but not its key, so moving data reruns only this job and those that read it directly.
        A given `key` is that of an output adopted from an earlier release.
        """
        if key is None:
            code = code_key(STAGES / f"{rule}.py")
            key = digest([code, label, resolve([arguments, depends_on], "key", [])])[:KEY_LENGTH]
        if key not in self._by_key:
            inputs: list[str] = []
            plain = resolve(arguments | (unkeyed or {}), "path", inputs)
            resolve(depends_on, "path", inputs)
            name = label if rule in PUBLISHING_RULES else f"{as_path(label)}-{key}"
            name += f"-{digest(place)[:6]}" if place else ""
            job = Job(rule, name, key, list(dict.fromkeys(inputs)), plain, cost or Cost())
            self._by_key[key] = self.by_output[job.output] = job
        return self._by_key[key]

    def upstream_of(self, jobs: list[Job]) -> list[Job]:
        """These jobs and all that they rest on."""
        found = {job.output: job for job in jobs}
        pending = list(jobs)
        while pending:
            for path in pending.pop().inputs:
                if path not in found:
                    found[path] = self.by_output[path]
                    pending.append(found[path])
        stages = [*CACHED_RULES, *PUBLISHING_RULES]
        return sorted(found.values(), key=lambda job: (stages.index(job.rule), job.name))


def resolve(value: Any, to: str, inputs: list[str]) -> Any:
    """Replace jobs and users' files by their keys or their paths, and collect the jobs' outputs."""
    if isinstance(value, Job):
        inputs.append(value.output)
        return value.key if to == "key" else value.output
    if isinstance(value, UserFile):
        return value.fingerprint if to == "key" else value.path
    if is_dataclass(value):
        return resolve(vars(value), to, inputs)
    if isinstance(value, dict):
        return {name: resolve(item, to, inputs) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [resolve(item, to, inputs) for item in value]
    return value


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)


def as_path(label: str) -> str:
    """Make users' text, such as a domain's name, safe in a path. The key keeps labels apart."""
    parts = (re.sub(r"[^\w.-]", "_", part).strip(".") or "_" for part in label.split("/"))
    return "/".join(parts)
