"""From each dataset to a manifest."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from scipy.special import gammaincinv

from frozencal.arrays import read_arrays, write_arrays
from frozencal.config.schema import Config, resolve_protocols
from frozencal.data.catalogue.entries import UNPACKED_MARK, CatalogueEntry, Offer, lacking, locate
from frozencal.data.manifest import read_manifest, select_rows, write_manifest
from frozencal.data.source import Problems, Source
from frozencal.errors import InputError, did_you_mean, printable
from frozencal.files import Fingerprints
from frozencal.inputs import class_indices
from frozencal.workflow.code_keys import STORAGE, part_key
from frozencal.workflow.costs import MB
from frozencal.workflow.jobs import Cost, Jobs, Output, Stage, Unkeyed, UserFile

if TYPE_CHECKING:
    from frozencal.data.survey import Survey


@dataclass(frozen=True, kw_only=True)
class DownloadDataset(Stage):
    """Download, verify and unpack a catalogue dataset."""

    writes = "results/cache/datasets/{job}"
    keyed_module = "data/catalogue/unpack.py"  # checksums fix the archives, however they come
    code_left_out = STORAGE

    name: str
    title: Unkeyed[str]
    offers: Unkeyed[Sequence[Offer]]  # their checksums enter the key, and not their links
    archives: Unkeyed[str]

    def run(self, output: str) -> None:
        from frozencal.data.catalogue.download import fetch_dataset
        from frozencal.data.catalogue.unpack import unpack_all

        archives = Path(self.archives)
        fetched = fetch_dataset(self.name, self.title, [*self.offers], archives)
        unpack_all({archives / file.name: file.into for file in fetched}, Path(output))


@dataclass(frozen=True, kw_only=True)
class BuildManifest(Stage):
    """Read, check and split a dataset."""

    writes = "results/cache/manifests/{job}.parquet"

    name: str
    source: Unkeyed[Source]  # it enters the key without its paths and titles
    root: str | None = None  # of a catalogue dataset
    planned: str | None = None  # the fingerprint of its files
    catch: Unkeyed[Sequence[str]] = ()  # the classes that its model will be asked to catch
    threads: Unkeyed[int] = 1

    def run(self, output: str) -> None:
        from frozencal.data.build import build_manifest, summary

        source = replace(self.source, root=self.root or self.source.root)
        packed = Path(output).with_suffix("")
        manifest = build_manifest(source, packed, planned=self.planned, threads=self.threads)
        require_caught_classes(self.name, manifest.classes, self.catch)
        write_manifest(output, manifest)
        told = printable(summary(self.name, manifest))
        print(told, file=sys.__stderr__, flush=True)  # before the costly work


def require_caught_classes(dataset: str, classes: Sequence[str], names: Sequence[str]) -> None:
    class_indices(names, classes, len(names), f"Correct it in analysis.catch, for {dataset}.")


@dataclass(frozen=True, kw_only=True)
class TakeTrainingRows(Stage):
    """Keep a manifest's training rows, so that what trains on them cannot see the rest."""

    writes = "results/cache/training_rows/{job}.parquet"

    manifest: str

    def run(self, output: str) -> None:
        write_manifest(output, select_rows(read_manifest(self.manifest), splits=["train"]))


@dataclass(frozen=True, kw_only=True)
class SummariseRows(Stage):
    """Store what the search for relatives compares, once for all of a dataset's shifted sets."""

    writes = "results/cache/summaries/{job}.safetensors"

    manifest: str
    threads: Unkeyed[int] = 1

    def run(self, output: str) -> None:
        from frozencal.data.shifted import points_of

        points = points_of(read_manifest(self.manifest), threads=self.threads)
        write_arrays(output, "summaries", {"points": points}, {})


@dataclass(frozen=True, kw_only=True)
class DropLearntRows(Stage):
    """Keep the test rows of a shifted dataset that are no versions of what is trained on."""

    writes = "results/cache/unlearnt_rows/{job}.parquet"

    name: str
    manifest: str
    trained_on: str  # a manifest too
    summaries: str  # of its rows
    columns: Sequence[str] = ()  # the order to put a table's features in, if not its own
    threads: Unkeyed[int] = 1

    def run(self, output: str) -> None:
        from frozencal.data.shifted import points_of, without_learnt

        scored = select_rows(read_manifest(self.manifest), splits=["test"])
        theirs, problems = (
            read_arrays(self.summaries, "summaries")[0]["points"],
            Problems(self.name),
        )
        points = points_of(scored, self.columns, self.threads, like=theirs)
        kept = without_learnt(scored, points, read_manifest(self.trained_on), theirs, problems)
        write_manifest(output, kept)
        for warning in problems.warnings:
            print(warning, file=sys.__stderr__, flush=True)


# Planning

# Under this many images a 10% validation split has fewer than 500 and is mostly noise.
_FOLDS_BELOW_ROWS = 5000
_FEW_ERRORS = 3  # that a validation split must have room for
_PLACES = ("root", "folder", "table", "features", "predictions", "labels")
_USUAL_TEMPLATE = "a photo of a {}."


class UnavailableError(Exception):
    """A dataset that this run must do without. The message says what the user can do."""


@dataclass(frozen=True)
class PlannedDataset:
    name: str
    manifest: Output
    sizes: dict[str, int]  # by split; estimates where a split is made
    classes: int
    domains: list[str]
    train_domains: list[str] | None
    prefers_folds: bool  # under `probing.validation: auto`
    template: str | list[str]  # of zero-shot prompts
    width: int = 0  # of precomputed features
    has_middle: bool = True
    columns: tuple[str, ...] = ()  # the names of those features
    is_elongated: bool = False  # a square crop would lose much of its pictures
    holds_predictions: bool = False  # its features are logits, and it has no training rows
    searches_relatives: bool = False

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


def plan_unlearnt(scored: PlannedDataset, trained_on: PlannedDataset, jobs: Jobs) -> PlannedDataset:
    """`scored` without its versions of what a model of the other dataset learns from."""
    if not scored.searches_relatives:
        return scored
    rows, summarising = trained_on.rows + scored.rows, SummariseRows(manifest=trained_on.manifest)
    cost = replace(_checking(rows), memory_mb=1500 + rows / 100)
    stage = DropLearntRows(
        name=scored.name,
        manifest=scored.manifest,
        trained_on=trained_on.manifest,
        summaries=jobs.add(trained_on.name, summarising, cost),
        columns=columns_by_name(trained_on, scored),
    )
    label = f"{scored.name}/{trained_on.name}"
    return replace(scored, manifest=jobs.add(label, stage, cost, place=str(scored.manifest)))


def columns_by_name(trained_on: PlannedDataset, scored: PlannedDataset) -> Sequence[str]:
    if trained_on.columns == scored.columns or not (trained_on.columns and scored.columns):
        return ()
    if missing := [name for name in trained_on.columns if name not in scored.columns]:
        raise InputError(
            f'shift.test_on: {scored.name} lacks the column "{missing[0]}", which '
            f"{trained_on.name} is trained on. Give their features the same names."
        )
    return trained_on.columns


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
        folds=config.probing.folds if may_fold else source.folds,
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
    from frozencal.data.survey import remembered_survey  # the readers are slow to import

    found = remembered_survey(source, prints, part_key("data/survey.py"))
    places = {key: getattr(source, key) for key in _PLACES if getattr(source, key)}
    may_fold = config.probing.validation == "auto" and not (source.embedded or source.predictions)
    is_short = may_fold and _folds_would_help(found, config)
    is_small = may_fold and not found.has_val and sum(found.sizes.values()) < _FOLDS_BELOW_ROWS
    manifest = jobs.add(
        name,
        BuildManifest(name=name, source=source, planned=found.fingerprint),
        _checking(sum(found.sizes.values())),
        also_keyed=vars(source) | dict.fromkeys(places, "given"),
        place=places,
    )
    return PlannedDataset(
        name,
        manifest,
        found.sizes,
        found.classes,
        found.domains,
        list(source.train_domains) or None,
        prefers_folds=is_short or is_small,
        template=config.datasets[name].template or _USUAL_TEMPLATE,
        width=found.width,
        has_middle=found.has_middle,
        columns=tuple(found.columns),
        is_elongated=found.is_elongated,
        holds_predictions=bool(source.predictions),
        searches_relatives=source.searches_relatives,
    )


def _folds_would_help(found: "Survey", config: Config) -> bool:
    """Whether val is too small to show the target despite a few errors, and folds hold out more."""
    target, assurance = config.analysis.target_error, config.analysis.assurance
    # A Poisson bound on the errors. At this size two starts share the risk of the threshold's test.
    errors = _FEW_ERRORS if assurance is None else gammaincinv(_FEW_ERRORS + 1, (1 + assurance) / 2)
    val, pool, folds = found.units["val"], found.units["pool"], config.probing.folds
    held_out = pool * min(1, len(config.probing.seeds) / folds)
    return bool(0 < target < 1 and val * target < errors and pool >= folds and held_out > val)


def _catalogued(
    name: str, source: Source, config: Config, jobs: Jobs, prints: Fingerprints
) -> PlannedDataset:
    keys, entry = config.datasets[name], source.catalogued
    assert entry
    location = locate(name, entry, config.data_dir, keys.path)
    root: str
    content = None
    if location.kind == "missing":
        raise UnavailableError(location.instructions)
    if location.kind == "copy":
        content = prints.of_tree(location.path, quick_if_large=True)
        root = UserFile.of(str(location.path), content)
    else:
        root = _download(name, entry, location.path, jobs)
    whole = keys.sizes or {}
    share = min(1, (source.limit or float("inf")) / max(1, sum(whole.values())))
    # Titles and links cannot change a dataset's content.
    layout = replace(entry.layout, fallback=())
    content_only = replace(entry, layout=layout, title="", files=(), manual="")
    manifest = jobs.add(
        name,
        BuildManifest(name=name, source=source, root=root, planned=content),
        _checking(sum(whole.values())),
        also_keyed=replace(source, catalogued=content_only),
        place=str(location.path) if location.kind == "copy" else None,
    )
    return PlannedDataset(
        name,
        manifest,
        {"train": 0, "val": 0, "test": 0} | {s: round(size * share) for s, size in whole.items()},
        entry.classes or 10,
        list(entry.domains),
        list(source.train_domains) or None,
        prefers_folds=False,
        template=keys.template or _USUAL_TEMPLATE,
    )


def _download(name: str, entry: CatalogueEntry, archives: Path, jobs: Jobs) -> Output:
    def megabytes(offer: Offer) -> float:
        return float(sum(file.bytes or 0 for file in offer) / MB)

    files = [file for offer in entry.offers for file in offer]
    to_fetch, unpacked = megabytes(lacking(entry.files, archives)), megabytes(entry.files)
    cost = Cost(0, 10 + unpacked / 100, disk_mb=to_fetch + unpacked, download_mb=to_fetch)
    stage = DownloadDataset(
        name=name, title=entry.title, offers=entry.offers, archives=str(archives)
    )

    def add(added_later: list[str]) -> Output:
        checksums = [[file.name, file.checksum] for file in files]
        return jobs.add(name, stage, cost, also_keyed=[*checksums, *added_later])

    # A split file that failed to download must count once it, or the mirror with it, has come.
    mark = Path(add([]), UNPACKED_MARK)
    if not (mark.exists() and any(file.optional for file in files)):
        return add([])
    awaited = [archives / f.name for f in files if f.optional or f in entry.layout.fallback]
    return add([f.name for f in awaited if f.exists() and f.stat().st_ctime > mark.stat().st_ctime])


def _checking(rows: int) -> Cost:
    threads = 1 if rows < 5000 else 4
    return Cost(seconds=5 + rows / 500, memory_mb=1500 + rows / 200, threads=threads)
