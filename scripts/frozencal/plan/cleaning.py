"""Remove the cached files that no plan lists."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from frozencal.plan.jobs import CACHED_RULES, LOGS
from frozencal.plan.stored import FINISHED_PLAN, read_plan
from frozencal.storage.places import CACHE, RESULTS


def clean_cache() -> str:
    listed: set[Path] = set()
    for file in [*Path(RESULTS).glob("*/plan.json"), *Path(RESULTS).glob(f"*/{FINISHED_PLAN}")]:
        for job in read_plan(file).jobs:
            # Packed images and training state lie beside an output, under its name less the suffix.
            beside = Path(CACHE, CACHED_RULES.get(job.rule, ("",))[0], job.name)
            listed |= {Path(job.output), Path(job.log), beside}
            if "shards" in job.arguments:
                listed.add(Path(job.arguments["shards"]))
    on_the_way = {parent for path in listed for parent in path.parents}

    def unlisted(folder: Path) -> Iterator[Path]:
        for entry in sorted(folder.iterdir()) if folder.is_dir() else []:
            if entry in on_the_way:
                yield from unlisted(entry)
            elif entry not in listed:
                yield entry

    folders = [Path(CACHE, folder) for folder, _ in CACHED_RULES.values()]
    count = freed = 0
    for folder in [*folders, Path(CACHE, "shards"), Path(LOGS)]:
        for entry in unlisted(folder):
            is_folder = entry.is_dir() and not entry.is_symlink()
            files = [f for f in entry.rglob("*") if f.is_file()] if is_folder else [entry]
            count, freed = count + len(files), freed + sum(f.lstat().st_size for f in files)
            if is_folder:
                shutil.rmtree(entry)
            else:
                entry.unlink()
    return f"Removed {count} cached files that no plan lists, {freed / 1e6:,.0f} MB."
