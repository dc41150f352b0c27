"""Remove the cached files that no plan lists."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from frozencal.files import CACHE, RESULTS
from frozencal.plan.jobs import BENCHMARKS, CACHED_RULES, LOGS, SPARES, Job, spare_file, usage_file
from frozencal.plan.stored import FINISHED_PLAN, LATEST_PLAN, Plan, read_plan
from frozencal.plan.upgrade import kept_work


def clean_cache(current: Iterable[Plan]) -> str:
    """Keep what the `current` plans list, and each experiment's latest and finished plans."""
    stored = [f for name in (LATEST_PLAN, FINISHED_PLAN) for f in Path(RESULTS).glob(f"*/{name}")]
    plans = [*current, *map(read_plan, stored)]
    listed = {path for plan in plans for job in plan.jobs for path in _files_of(job)}
    on_the_way = {parent for path in listed for parent in path.parents}

    def unlisted(folder: Path) -> Iterator[Path]:
        for entry in sorted(folder.iterdir()) if folder.is_dir() else []:
            if entry in listed:
                continue
            if entry in on_the_way:
                yield from unlisted(entry)
            else:
                yield entry

    folders = [Path(CACHE, folder) for folder, _ in CACHED_RULES.values()]
    count = freed = 0
    for folder in [*folders, Path(CACHE, "shards"), Path(LOGS), Path(BENCHMARKS), Path(SPARES)]:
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
    if job.rule not in CACHED_RULES:
        return set()
    folder = CACHED_RULES[job.rule][0]
    files = {
        Path(job.output),
        Path(job.log),
        usage_file(job.log),
        Path(BENCHMARKS, folder, f"{job.name}.tsv"),
        spare_file(job.output),
        Path(CACHE, folder, job.name),  # packed images, or the state of a training run
    }
    return files | kept_work(job)
