"""Jobs that turn each dataset into a manifest."""

from dataclasses import dataclass, replace
from pathlib import Path

from frozencal.config.loading import preset
from frozencal.config.schema import Config, resolve_protocols
from frozencal.data import survey
from frozencal.data.catalogue.entries import UNPACKED_MARK, CatalogueEntry, Offer, lacking, locate
from frozencal.data.source import Source
from frozencal.errors import InputError, did_you_mean
from frozencal.files import Fingerprints
from frozencal.plan.code_keys import code_key
from frozencal.plan.costs import MB
from frozencal.plan.jobs import Cost, Job, Jobs, UserFile
from frozencal.plan.upgrade import adopted_download

_PLACES = ("root", "folder", "table", "features", "predictions", "labels")
_USUAL_TEMPLATE = "a photo of a {}."


class UnavailableError(Exception):
    """A dataset that this run must do without. The message says what the user can do."""


@dataclass(frozen=True)
class PlannedDataset:
    name: str
    manifest: Job
    sizes: dict[str, int]  # by split; estimates where a split is made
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
    source = _source(name, config)
    plan = _catalogued if source.catalogued else _users_own
    dataset = plan(name, source, config, jobs, prints)
    for domain in dataset.train_domains or []:
        if domain not in dataset.domains:
            raise InputError(
                f'datasets.{name}.train_domains: unknown domain "{domain}"'
                f"{did_you_mean(domain, dataset.domains)}. "
                f"The dataset has: {', '.join(dataset.domains) or 'none'}."
            )
    return dataset


def retry_downloads(config: Config) -> None:
    """Try again for the split files that earlier downloads went without.

    This comes before planning, since every key downstream depends on which split is used.
    """
    for name in sorted((_trained_on(config) | _scored(config)) - set(config.skip)):
        keys = config.datasets[name]
        if entry := keys.source().catalogued:
            location = locate(name, entry, config.data_dir, keys.path)
            if location.kind == "download" and _went_without(entry.offers, location.path):
                from frozencal.data.catalogue.download import complete_an_offer  # slow to import

                complete_an_offer(entry.offers, location.path)


def _went_without(offers: list[Offer], archives: Path) -> bool:
    usable = [offer for offer in offers if not lacking(offer, archives)]
    return bool(usable) and not any(all((archives / f.name).is_file() for f in o) for o in usable)


def _source(name: str, config: Config) -> Source:
    source, validation = config.datasets[name].source(), config.probing.validation
    may_fold = validation == "folds" or (validation == "auto" and not source.catalogued)
    is_own = not (source.catalogued or source.embedded)
    return replace(
        source,
        folds=config.probing.folds if may_fold else preset("defaults")["probing"]["folds"],
        is_only_scored=is_own and name in _scored(config) - _trained_on(config),
    )


def _trained_on(config: Config) -> set[str]:
    prompted = [s for protocol in resolve_protocols(config.prompting) for s in protocol.settings]
    captioned = {each.miniature.captions for each in config.backbones.values() if each.miniature}
    return {setting.split("/")[0] for setting in [*config.probing.settings, *prompted]} | captioned


def _scored(config: Config) -> set[str]:
    return {name for names in config.shift.test_on.values() for name in names}


def _users_own(
    name: str, source: Source, config: Config, jobs: Jobs, prints: Fingerprints
) -> PlannedDataset:
    found = survey.remembered_survey(source, prints, code_key(Path(survey.__file__)))
    places = {key: getattr(source, key) for key in _PLACES if getattr(source, key)}
    manifest = jobs.add(
        "build_manifest",
        name,
        {"name": name},
        unkeyed={"source": source, "planned": found.fingerprint},
        depends_on=[vars(source) | dict.fromkeys(places, "given"), found.fingerprint],
        place=places,
        cost=_checking(sum(found.sizes.values())),
    )
    return PlannedDataset(
        name,
        manifest,
        found.sizes,
        found.classes,
        found.domains,
        list(source.train_domains) or None,
        has_own_validation=found.has_val or bool(source.embedded or source.predictions),
        template=config.datasets[name].template or _USUAL_TEMPLATE,
        width=found.width,
        has_middle=found.has_middle,
        holds_predictions=bool(source.predictions),
    )


def _catalogued(
    name: str, source: Source, config: Config, jobs: Jobs, prints: Fingerprints
) -> PlannedDataset:
    keys, entry = config.datasets[name], source.catalogued
    assert entry
    location = locate(name, entry, config.data_dir, keys.path)
    root: Job | UserFile
    content = None
    if location.kind == "missing":
        raise UnavailableError(location.instructions)
    if location.kind == "copy":
        content = prints.of_tree(location.path, quick_if_large=True)
        root = UserFile(str(location.path), content)
    else:
        adopted = adopted_download(name, {"files": []} | keys.model_dump(exclude_none=True))
        root = _download(name, entry, location.path, adopted, jobs)
    whole = keys.sizes or {}
    share = min(1, (source.limit or float("inf")) / max(1, sum(whole.values())))
    # Titles and links cannot change a dataset's content.
    content_only = CatalogueEntry(layout=replace(entry.layout, fallback=()), domains=entry.domains)
    manifest = jobs.add(
        "build_manifest",
        name,
        {"name": name, "root": root},
        unkeyed={"source": source, "planned": content},
        depends_on=replace(source, catalogued=content_only),
        place=str(location.path) if location.kind == "copy" else None,
        cost=_checking(sum(whole.values())),
    )
    return PlannedDataset(
        name,
        manifest,
        {"train": 0, "val": 0, "test": 0} | {s: round(size * share) for s, size in whole.items()},
        entry.classes or 10,
        list(entry.domains),
        list(source.train_domains) or None,
        has_own_validation=True,
        template=keys.template or _USUAL_TEMPLATE,
    )


def _download(
    name: str, entry: CatalogueEntry, archives: Path, adopted: str | None, jobs: Jobs
) -> Job:
    """`adopted` is the key of a folder that an earlier release unpacked."""

    def megabytes(offer: Offer) -> float:
        return float(sum(file.bytes or 0 for file in offer) / MB)

    files = [file for offer in entry.offers for file in offer]
    to_fetch, unpacked = megabytes(lacking(entry.files, archives)), megabytes(entry.files)

    def add(added_later: list[str]) -> Job:
        return jobs.add(
            "download_dataset",
            name,
            {"name": name},
            unkeyed={"title": entry.title, "offers": entry.offers, "archives": str(archives)},
            depends_on=[[file.name, file.checksum] for file in files] + added_later,
            cost=Cost(0, 10 + unpacked / 100, disk_mb=to_fetch + unpacked, download_mb=to_fetch),
            key=None if added_later else adopted,
        )

    # A split file that failed to download must count once it, or the mirror with it, has come.
    mark = Path(add([]).output, UNPACKED_MARK)
    if not (mark.exists() and any(file.optional for file in files)):
        return add([])
    awaited = [archives / f.name for f in files if f.optional or f in entry.layout.fallback]
    return add([f.name for f in awaited if f.exists() and f.stat().st_ctime > mark.stat().st_ctime])


def _checking(rows: int) -> Cost:
    threads = 1 if rows < 5000 else 4
    return Cost(seconds=5 + rows / 500, memory_mb=1500 + rows / 200, threads=threads)
