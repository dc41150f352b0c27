"""Jobs that turn each dataset into a manifest."""

from dataclasses import dataclass
from pathlib import Path

from frozencal.config.load import preset
from frozencal.config.schema import Config
from frozencal.data.catalogue.sources import UNPACKED_MARK, file_sets, lacking, locate
from frozencal.data.own.survey import fingerprint, survey
from frozencal.errors import InputError, did_you_mean
from frozencal.plan.costs import MB
from frozencal.plan.jobs import Cost, Job, Jobs, UserFile
from frozencal.storage.files import Record
from frozencal.storage.fingerprints import Fingerprints

# Fields that describe a dataset or say where it lies, and cannot change its content.
_DESCRIPTIVE = {"title", "manual", "files", "sizes", "classes", "path", "template", "normalize"}
_PLACES = ("root", "folder", "table", "features")


class UnavailableError(Exception):
    """A dataset that this run must do without. The message says what the user can do."""


@dataclass(frozen=True)
class PlannedDataset:
    name: str
    manifest: Job
    sizes: dict[str, int]  # rough
    classes: int
    domains: list[str]
    train_domains: list[str] | None
    has_own_validation: bool
    template: str | list[str]  # of zero-shot prompts
    width: int = 0  # of precomputed features
    has_middle: bool = True
    holds_predictions: bool = False  # its features are logits, and it has no training rows

    @property
    def rows(self) -> int:
        return sum(self.sizes.values())


def plan_dataset(name: str, config: Config, jobs: Jobs, prints: Fingerprints) -> PlannedDataset:
    if name in config.skip:
        raise UnavailableError(f"{name} is listed under skip.")
    source = config.datasets[name].model_dump(exclude_none=True)
    validation = config.probing.validation
    may_fold = validation == "folds" or (validation == "auto" and "layout" not in source)
    source["folds"] = config.probing.folds if may_fold else preset("defaults")["probing"]["folds"]
    if "layout" in source:
        dataset = _catalogued(name, source, config.data_dir, jobs, prints)
    else:
        dataset = _users_own(name, source, jobs, prints)
    for domain in dataset.train_domains or []:
        if domain not in dataset.domains:
            raise InputError(
                f'datasets.{name}.train_domains: unknown domain "{domain}"'
                f"{did_you_mean(domain, dataset.domains)}. "
                f"The dataset has: {', '.join(dataset.domains) or 'none'}."
            )
    return dataset


def _users_own(name: str, source: Record, jobs: Jobs, prints: Fingerprints) -> PlannedDataset:
    found = survey(source)
    places = {key: source[key] for key in _PLACES if key in source}
    content = fingerprint(source, found, prints)
    manifest = jobs.add(
        "build_manifest",
        name,
        {},
        unkeyed={"source": source, "planned": content},
        depends_on=[_keyed(source), list(places), content],
        place=places,
        cost=_checking(found.rows),
    )
    shares = {"train": 0.7, "val": 0.1, "test": 0.2}
    sizes = {split: round(found.rows * share) for split, share in shares.items()}
    return PlannedDataset(
        name,
        manifest,
        sizes,
        found.classes,
        found.domains,
        source.get("train_domains"),
        has_own_validation=found.has_val or "embedded" in source,
        template=source.get("template", "a photo of a {}."),
        width=found.width,
        has_middle=found.has_middle,
    )


def _catalogued(
    name: str, entry: Record, data_dir: str, jobs: Jobs, prints: Fingerprints
) -> PlannedDataset:
    location = locate(name, entry, data_dir, entry.get("path"))
    root: Job | UserFile
    content = None
    if location.kind == "missing":
        raise UnavailableError(location.instructions)
    if location.kind == "copy":
        content = prints.of_tree(location.path, quick_if_large=True)
        root = UserFile(str(location.path), content)
    else:
        root = _download(name, entry, location.path, jobs)
    whole = entry.get("sizes", {})
    share = min(1, entry.get("limit", float("inf")) / max(1, sum(whole.values())))
    manifest = jobs.add(
        "build_manifest",
        name,
        {"root": root},
        unkeyed={"source": entry, "planned": content},
        depends_on=_keyed(entry),
        place=str(location.path) if location.kind == "copy" else None,
        cost=_checking(sum(whole.values())),
    )
    sizes = {split: round(whole.get(split, 0) * share) for split in ("train", "val", "test")}
    domains, classes = entry.get("domains", []), entry.get("classes", 10)
    return PlannedDataset(
        name, manifest, sizes, classes, domains, entry.get("train_domains"), True, entry["template"]
    )


def _keyed(source: Record) -> Record:
    return {key: value for key, value in source.items() if key not in {*_DESCRIPTIVE, *_PLACES}}


def _download(name: str, entry: Record, archives: Path, jobs: Jobs) -> Job:
    def megabytes(files: list[Record]) -> float:
        return float(sum(file.get("bytes") or 0 for file in files) / MB)

    files = [file for offered in file_sets(entry) for file in offered]
    to_fetch, unpacked = megabytes(lacking(entry["files"], archives)), megabytes(entry["files"])

    def add(added_later: list[str]) -> Job:
        return jobs.add(
            "download_dataset",
            name,
            {"name": name},
            unkeyed={"entry": entry, "archives_dir": str(archives)},
            depends_on=[[file["name"], file.get("checksum")] for file in files] + added_later,
            cost=Cost(0, 10 + unpacked / 100, disk_mb=to_fetch + unpacked, download_mb=to_fetch),
        )

    # A split file that failed to download, and that the user has since put there, must count.
    mark = Path(add([]).output, UNPACKED_MARK)
    optional = [archives / file["name"] for file in files if file.get("optional")]
    late = [
        file.name
        for file in optional
        if mark.exists() and file.exists() and file.stat().st_ctime > mark.stat().st_ctime
    ]
    return add(late)


def _checking(rows: int) -> Cost:
    threads = 1 if rows < 5000 else 4
    return Cost(seconds=5 + rows / 500, memory_mb=1500 + rows / 200, threads=threads)
