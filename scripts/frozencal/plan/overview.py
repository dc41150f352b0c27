"""What a run will take, told before it starts."""

import shutil
from collections import defaultdict
from pathlib import Path

from frozencal.plan.jobs import Job
from frozencal.plan.stored import Plan

SHARE_OF_PEAK = 0.5  # of the matmul rate, for networks and sweeps alike


def overview(plan: Plan, flops_per_second: float, device: str, cores: int) -> str:
    """`flops_per_second` is the matmul rate of the whole device."""
    jobs = [job for job in plan.jobs if job.rule != "pack_archive"]
    pending = [job for job in jobs if not Path(job.output).exists()]

    def seconds(job: Job) -> float:
        return job.cost.flops / (flops_per_second * SHARE_OF_PEAK) + job.cost.seconds / cores

    lines = [f"Plan for {plan.name}", ""]
    downloads = [job for job in pending if job.cost.download_mb]
    lines.append(f"Downloads: {_size(sum(job.cost.download_mb for job in downloads))}")
    lines += [f"  {job.label:<28}{_size(job.cost.download_mb):>10}" for job in downloads]

    by_rule: dict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        by_rule[job.rule].append(job)
    waiting = {job.output for job in pending}
    lines += ["", f"{'Jobs':<24}{'all':>7}{'to run':>8}{'disk':>11}{'time':>11}"]
    for rule, group in [*by_rule.items(), ("total", jobs)]:
        left = [job for job in group if job.output in waiting]
        disk, time = sum(job.cost.disk_mb for job in left), sum(map(seconds, left))
        lines.append(
            f"  {rule:<22}{len(group):>7,}{len(left):>8,}{_size(disk):>11}{_duration(time):>11}"
        )
    free = shutil.disk_usage(".").free / 1e6
    too_little = free < sum(job.cost.disk_mb for job in pending)
    lines += [
        "",
        f"Free disk here: {_size(free)}{', which is NOT ENOUGH' if too_little else ''}.",
        f"Times are rough: they count every epoch, leave out downloading, and take half of the "
        f"{flops_per_second / 1e9:,.0f} GFLOP/s just measured on {device} with {cores} cores.",
    ]
    if plan.not_run:
        lines += ["", "Not run until you fetch them by hand, and not counted above:"]
        lines += [f"  {entry.dataset}: {entry.reason}" for entry in plan.not_run]
        if plan.config.paper:
            lines.append("A claim that covers one of them cannot be reproduced without it.")
    return "\n".join(lines)


def _size(megabytes: float) -> str:
    return f"{megabytes / 1000:,.1f} GB" if megabytes >= 1000 else f"{megabytes:,.0f} MB"


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s"
