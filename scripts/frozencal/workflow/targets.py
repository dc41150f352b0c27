"""The targets that run no stage: `plan` tells what a run will take, and `clean` frees the disk."""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from frozencal.errors import DamagedFileError, printable
from frozencal.features import shards_behind
from frozencal.files import CACHE, RESULTS
from frozencal.migrations.cache import inherited_paths
from frozencal.workflow.jobs import (
    FINISHED_PLAN,
    GPU_SHARES,
    LATEST_PLAN,
    LOGS,
    Cost,
    Job,
    Plan,
    cache_folder,
    is_cached,
    read_plan,
    stage_rules,
    texts_in,
)
from frozencal.workflow.lost import read_losers
from frozencal.workflow.worker import SPARES, spare_file, usage_file

SHARE_OF_PEAK = 0.7  # of the matmul rate, for networks and sweeps alike
_GPU_START_SECONDS = 2  # each job opens the device anew
ASSUMED_GPU_FLOPS = 2e13  # about an A100's published float32 rate
_SKIPPING = Cost(seconds=0.2)
_SHRUNK_BY = {
    "download_dataset": "skip",
    "race_backbones": "race",
    "train_cnn": "backbones.{backbone}.train.epochs",
    "probe_cell": "probing.grids, probing.seeds or probing.methods",
    "fit_probes": "probing.seeds or probing.methods",
    "prompt_cell": "prompting.epochs, prompting.shots or prompting.seeds",
    "few_shot_cell": "prompting.shots or prompting.seeds",
    "score_study": "analysis.calibrators or analysis.ts_on_all",
    "compare_study": "analysis.resamples",
}
_ENCODING_SHRUNK_BY = {
    "augmented": "prompting.views",
    "corrupted": "shift.corruptions or shift.strengths",
    "damaged": "analysis.rehearse",
    "plain": "backbones.{backbone}.image_size or datasets.{dataset}.limit",
}


@dataclass(frozen=True)
class Machine:
    cores: int
    cpu_flops: float  # of matmul in a second, on all cores
    gpu_flops: float | None = None

    def seconds_for(self, jobs: list[Job]) -> float:
        """Rules run in turn, and the jobs of one rule side by side."""
        return sum(map(self._seconds_side_by_side, _by_rule(jobs).values()))

    def _seconds_side_by_side(self, jobs: list[Job]) -> float:
        alone, pooled = zip(*map(self._seconds_alone_and_pooled, jobs), strict=True)
        return float(max(*alone, sum(pooled)))

    def _seconds_alone_and_pooled(self, job: Job) -> tuple[float, float]:
        """How long it lasts, and how long it would if it could use the whole machine."""
        share, seconds = min(1, job.cost.threads / self.cores), job.cost.seconds
        flops = job.cost.flops / SHARE_OF_PEAK
        if not (self.gpu_flops and job.takes_device):
            alone = flops / (share * self.cpu_flops) + seconds
            return alone, share * alone
        share = max(share, job.cost.gpu_shares / GPU_SHARES)
        arithmetic, seconds = flops / self.gpu_flops, seconds + _GPU_START_SECONDS
        return arithmetic + seconds, arithmetic + share * seconds


def _by_rule(jobs: list[Job]) -> dict[str, list[Job]]:
    groups = defaultdict(list)
    for job in jobs:
        groups[job.rule].append(job)
    return groups


def overview(plan: Plan, machine: Machine) -> str:
    jobs = [job for job in plan.jobs if job.rule != "pack_archive"]
    favourites, spared = _likely_race(jobs)
    if_close = [job for job in _pending(jobs) if job.output in spared]
    jobs = [replace(job, cost=_SKIPPING) if job.output in spared else job for job in jobs]
    pending = _pending(jobs)
    paragraphs = [
        [f"Plan for {plan.name}"],
        _downloads(pending),
        _table(jobs, pending, machine),
        [_free_disk(pending), *_costliest(pending, machine), *_assumptions(machine)],
        _race_assumed(favourites, if_close, machine),
        _left_out(plan),
    ]
    return printable("\n\n".join("\n".join(lines) for lines in paragraphs if lines))


def _pending(jobs: list[Job]) -> list[Job]:
    """The missing files, but for those that only finished jobs rest on."""
    missing = {job.output: job for job in jobs if not Path(job.output).exists()}
    waiting = [job for job in jobs if not is_cached(job.rule)]
    wanted = {job.output for job in waiting}
    while waiting:
        inputs = (set(waiting.pop().inputs) & missing.keys()) - wanted
        wanted |= inputs
        waiting += [missing[path] for path in inputs]
    return [job for job in missing.values() if job.output in wanted]


def _likely_race(jobs: list[Job]) -> tuple[list[str], set[str]]:
    """The backbones taken to win the races that are yet to be run, and the outputs then skipped."""
    parts_of_race: dict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        if job.rule == "encode_part" and job.arguments["race"]:
            parts_of_race[job.arguments["race"]].append(job)
    favourites, spared = set(), set()
    for race, parts in parts_of_race.items():
        if Path(race).exists():
            losers = set(read_losers(race))
        else:
            favourite = max(parts, key=lambda job: job.cost.flops).arguments["backbone"]
            favourites.add(favourite)
            losers = {job.arguments["backbone"] for job in parts} - {favourite}
        spared |= {job.output for job in parts if job.arguments["backbone"] in losers}
    followers = [job for job in jobs if job.passes_on_a_loss]
    while more := {job.output for job in followers if spared.intersection(job.inputs)} - spared:
        spared |= more
    return sorted(favourites), spared


def _downloads(pending: list[Job]) -> list[str]:
    sizes = [(job.label, job.cost.download_mb) for job in pending if job.cost.download_mb]
    total = f"Downloads: {_size(sum(size for _, size in sizes))}"
    return [total, *(f"  {label:<28}{_size(size):>10}" for label, size in sizes)]


def _table(jobs: list[Job], pending: list[Job], machine: Machine) -> list[str]:
    waiting = {job.output for job in pending}
    machines = {"time": machine}
    if not machine.gpu_flops:
        machines["on a GPU*"] = replace(machine, gpu_flops=ASSUMED_GPU_FLOPS)
    times = "".join(f"{title:>11}" for title in machines)
    lines = [f"{'Jobs':<24}{'all':>7}{'to run':>8}{'disk':>11}{times}"]
    for rule, group in [*_by_rule(jobs).items(), ("total", jobs)]:
        left = [job for job in group if job.output in waiting]
        disk = _size(sum(job.cost.disk_mb for job in left))
        times = "".join(f"{_duration(each.seconds_for(left)):>11}" for each in machines.values())
        lines.append(f"  {rule:<22}{len(group):>7,}{len(left):>8,}{disk:>11}{times}")
    return lines


def _free_disk(pending: list[Job]) -> str:
    free = shutil.disk_usage(".").free / 1e6
    too_little = free < sum(job.cost.disk_mb for job in pending)
    return f"Free disk here: {_size(free)}{', which is NOT ENOUGH' if too_little else ''}."


def _costliest(pending: list[Job], machine: Machine) -> list[str]:
    stages: dict[tuple[str, str], list[Job]] = defaultdict(list)
    for job in pending:
        stages[_stage_and_key(job)].append(job)
    if not stages:
        return []
    (stage, key), jobs = max(stages.items(), key=lambda item: machine.seconds_for(item[1]))
    share = machine.seconds_for(jobs) / machine.seconds_for(pending)
    by_setting: dict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        by_setting["/".join(job.label.split("/")[:2])].append(job)
    setting = max(by_setting, key=lambda name: machine.seconds_for(by_setting[name]))
    dataset, _, backbone = setting.partition("/")
    key = key.format(dataset=dataset, backbone=backbone)
    return [
        f"Costliest: {stage}, {share:.0%} of the time, most of all for {setting}. "
        f"To shrink it, change {key}."
    ]


def _stage_and_key(job: Job) -> tuple[str, str]:
    if job.rule == "encode_part":
        kind = job.arguments["sets"][0]["view"]["kind"]
        return f"encode_part on {kind} images", _ENCODING_SHRUNK_BY[kind]
    return job.rule, _SHRUNK_BY.get(job.rule, "probing.settings or prompting.settings")


def _assumptions(machine: Machine) -> list[str]:
    cores = f"{machine.cores} core{'s' if machine.cores > 1 else ''}"
    on_gpu = f" and {machine.gpu_flops / 1e9:,.0f} on the GPU" if machine.gpu_flops else ""
    lines = [
        "Times are rough: they count every epoch, leave out downloading, price a network that is "
        f"not built in as a ViT-B, and take {SHARE_OF_PEAK:.0%} of the "
        f"{machine.cpu_flops / 1e9:,.0f} GFLOP/s just measured on {cores}{on_gpu}."
    ]
    if not machine.gpu_flops:
        lines.append(
            "*An estimate, NOT MEASURED: it assumes one card of "
            f"{ASSUMED_GPU_FLOPS / 1e12:.0f} TFLOP/s beside these cores."
        )
    return lines


def _race_assumed(favourites: list[str], spared: list[Job], machine: Machine) -> list[str]:
    if not (favourites and spared):
        return []
    return [
        f"Backbones race. The times assume that the slowest, {', '.join(favourites)}, wins as "
        f"early as it can. A close race adds at most {_duration(machine.seconds_for(spared))}."
    ]


def _left_out(plan: Plan) -> list[str]:
    if not plan.not_run:
        return []
    lines = ["Not run until you fetch them by hand, and not counted above:"]
    lines += [f"  {entry.dataset}: {entry.reason}" for entry in plan.not_run]
    if plan.config.paper:
        lines.append("A claim that covers one of them cannot be reproduced without it.")
    return lines


def _size(megabytes: float) -> str:
    return f"{megabytes / 1000:,.1f} GB" if megabytes >= 1000 else f"{megabytes:,.0f} MB"


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.{0 if unit == 'min' else 1}f} {unit}"
    return f"{seconds:.0f} s"


# Cleaning

_BENCHMARKS = f"{CACHE}/benchmarks"


def clean_cache(current: Iterable[Plan]) -> str:
    """Keep what the `current` plans list, and each experiment's latest and finished plans."""
    stored = [f for name in (LATEST_PLAN, FINISHED_PLAN) for f in Path(RESULTS).glob(f"*/{name}")]
    plans = [*current, *map(read_plan, stored)]
    listed = {path for plan in plans for job in plan.jobs for path in _files_of(job)}
    listed |= inherited_paths()
    on_the_way = {parent for path in listed for parent in path.parents}

    def unlisted(folder: Path) -> Iterator[Path]:
        for entry in sorted(folder.iterdir()) if folder.is_dir() else []:
            if entry in listed:
                continue
            if entry in on_the_way:
                yield from unlisted(entry)
            else:
                yield entry

    folders = [Path(CACHE, cache_folder(rule)) for rule in stage_rules() if is_cached(rule)]
    count = freed = 0
    for folder in [*folders, Path(CACHE, "shards"), Path(LOGS), Path(_BENCHMARKS), Path(SPARES)]:
        for entry in unlisted(folder):
            is_folder = entry.is_dir() and not entry.is_symlink()
            files = [f for f in entry.rglob("*") if f.is_file()] if is_folder else [entry]
            count, freed = count + len(files), freed + sum(f.lstat().st_size for f in files)
            if is_folder:
                shutil.rmtree(entry)
            else:
                entry.unlink()
    return f"Removed {count} cached files that no plan lists, {freed / 1e6:,.0f} MB."


def _files_of(job: Job) -> set[Path]:
    """What a job wrote, and the work that it would find again if it ran once more."""
    if not is_cached(job.rule):
        return set()
    folder = cache_folder(job.rule)
    files = {
        Path(job.output),
        Path(job.log),
        usage_file(job.log),
        Path(_BENCHMARKS, folder, f"{job.name}.tsv"),
        spare_file(job.output),
        Path(CACHE, folder, job.name),  # packed images
    }
    named = {text for text in texts_in(job.arguments) if text.startswith(f"{CACHE}/")}
    # Of a backbone's shards only those count that its features came from, once that is known.
    if job.rule in ("race_backbones", "encode_part", "extract_features"):
        shards = {text for text in named if text.startswith(f"{CACHE}/shards/")}
        named -= shards
        if job.rule == "extract_features":
            with suppress(FileNotFoundError, DamagedFileError):
                shards = {used} if (used := shards_behind(job.output)) else shards
            named |= shards
    return files | {*map(Path, named)}
