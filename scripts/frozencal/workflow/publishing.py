"""What people read, under results/<name>/: provenance, tables, figures and the report."""

import platform
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from frozencal.analysis.studies import (
    BackboneCost,
    DatasetFacts,
    Experiment,
    JobUsage,
    WeightsFacts,
    read_experiment,
    write_experiment,
)
from frozencal.backbones.shards import Pace
from frozencal.data.manifest import SPLITS, read_manifest
from frozencal.errors import printable
from frozencal.files import PathLike, Record, digest, file_digest, link_into, write_text
from frozencal.findings import Finding
from frozencal.migrations.archives import unpack_member
from frozencal.workflow.jobs import Cost, Job, Jobs, Output, Stage, Unkeyed, as_path
from frozencal.workflow.lost import not_lost, race_findings, studies_left
from frozencal.workflow.worker import read_usage

if TYPE_CHECKING:
    from frozencal.report.contents import Contents
    from frozencal.workflow.analysis import PlannedStudy

_SIZE_TOLERANCE = 0.02  # some of the catalogue's sizes are estimates


@dataclass(frozen=True)
class StoredWeights:
    file: str
    source: str  # in words


@dataclass(frozen=True)
class JobLog:
    rule: str
    label: str
    log: str


@dataclass(frozen=True, kw_only=True)
class DescribeExperiment(Stage):
    """Record what was run, on which data and weights, with what, and at what cost."""

    writes = "results/{name}/experiment.json"

    outline: Experiment  # all that is known before the jobs have run
    manifests: Mapping[str, str]  # by dataset
    weights: Mapping[str, StoredWeights]
    logs: Sequence[JobLog]
    backbones: Mapping[str, str] = field(default_factory=dict)  # the studies' weights files
    recorded: str | None = None  # an archive's experiment.json, in place of those four

    def run(self, output: str) -> None:
        outline, entries = self.outline, self.outline.config["datasets"]
        if self.recorded:
            recorded = read_experiment(self.recorded)
            write_experiment(output, replace(recorded, studies=outline.studies))
            return
        datasets = {name: _dataset(file, entries[name]) for name, file in self.manifests.items()}
        for name, facts in datasets.items():
            told = [*facts.warnings, *race_findings(outline.studies, name)]
            if _val_joined_the_folds(outline, name, facts):
                told.append(Finding("val_joins_folds"))
            datasets[name] = replace(facts, warnings=told)
        partial = {n for n, each in datasets.items() if "sizes" in entries[n] and not each.complete}
        studies = []
        for study in studies_left(outline.studies):
            cut_short = [f"only part of {n} was used" for n in study.datasets if n in partial]
            studies.append(replace(study, deviations=[*study.deviations, *cut_short]))

        usage, versions = [], defaultdict(set, python={platform.python_version()})
        paces = defaultdict(list)
        for job in self.logs:
            if used := read_usage(job.log):
                for pace in used.paces:
                    paces[pace.backbone].append((pace, used.device))
                for library, version in used.versions.items():
                    versions[library].add(version)
                usage.append(
                    JobUsage(
                        rule=job.rule,
                        job=job.label,
                        seconds=used.seconds,
                        peak_mb=used.peak_mb,
                        device=used.device,
                    )
                )
        described = replace(
            outline,
            studies=studies,
            datasets=datasets,
            weights={
                n: WeightsFacts(file_digest(w.file), w.source) for n, w in self.weights.items()
            },
            versions={name: ", ".join(sorted(found)) for name, found in sorted(versions.items())},
            usage=usage,
            backbone_costs={n: _cost(file, paces[n]) for n, file in self.backbones.items()},
        )
        write_experiment(output, described)


def _cost(weights: PathLike, timed: Sequence[tuple[Pace, str]]) -> BackboneCost:
    """`timed` has each stretch of encoding with its device."""
    images = sum(pace.images for pace, _ in timed)
    places = {
        f"{device}, {pace.threads} thread{'s' * (pace.threads > 1)}" if device == "cpu" else device
        for pace, device in timed
    }
    return BackboneCost(
        megabytes=Path(weights).stat().st_size / 1e6,
        seconds_an_image=sum(pace.seconds for pace, _ in timed) / images if images else None,
        measured_on="; ".join(sorted(places)),
    )


def is_whole(found: Mapping[str, int], expected: Mapping[str, int]) -> bool:
    """Test rows are counted apart, since half of them could go missing within a large total."""
    pairs = [(sum(found.values()), sum(expected.values())), (found["test"], expected.get("test"))]
    return all(abs(ours - full) <= _SIZE_TOLERANCE * full for ours, full in pairs if full)


def _val_joined_the_folds(outline: Experiment, dataset: str, facts: DatasetFacts) -> bool:
    """A given val split that the user did not ask to be folded."""
    is_given = facts.sizes.get("val", 0) > 0 and "val" not in facts.made_splits
    is_folded = any(study.folds and study.dataset == dataset for study in outline.studies)
    return is_given and is_folded and outline.config["probing"]["validation"] == "auto"


def _dataset(path: PathLike, entry: Record) -> DatasetFacts:
    manifest = read_manifest(path)
    rows = manifest.rows
    sizes = {split: int((rows["split"] == split).sum()) for split in SPLITS}
    content = [rows[column].tolist() for column in ("id", "hash", "label", "split")]
    return DatasetFacts(
        title=entry.get("title", ""),
        checksum=digest([manifest.classes, content]),
        sizes=sizes,
        classes=len(manifest.classes),
        made_splits=manifest.made_splits,
        warnings=manifest.warnings,
        complete=is_whole(sizes, entry.get("sizes", sizes)) and "limit" not in entry,
    )


@dataclass(frozen=True, kw_only=True)
class LinkFeatures(Stage):
    """Give each study's features a fixed name, for a user's own rules."""

    writes = "results/{name}/features"

    files: Mapping[str, str]

    def run(self, output: str) -> None:
        link_into(output, not_lost(self.files))


class LinkLogits(LinkFeatures):
    writes = "results/{name}/logits"


@dataclass(frozen=True, kw_only=True)
class FromStudies(Stage):
    experiment: str
    files: Sequence[str] = ()  # of the studies, which it finds through `experiment`


class WriteTables(FromStudies):
    """Write the tables, the papers' among them, and the closing summary."""

    writes = "results/{name}/tables"

    def run(self, output: str) -> None:
        from frozencal.model.recommendation import write_recommendations
        from frozencal.papers.measurements import Measurements
        from frozencal.papers.shown import to_latex
        from frozencal.papers.tables import paper_tables
        from frozencal.report.contents import Contents
        from frozencal.report.tables import build_tables, read_scored_study, write_tables
        from frozencal.report.terminal import closing_summary
        from frozencal.spreadsheets import write_csv

        described = read_experiment(self.experiment)
        studies = [read_scored_study(study) for study in described.studies]
        tables = build_tables(studies, described.settings, described.datasets)
        write_tables(output, tables.frames)
        write_recommendations(output, tables.recommendations)

        for table in paper_tables(Measurements.of(described, tables.frames), described.paper):
            write_csv(Path(output, f"{table.shown.name}.csv"), table.values)
            write_text(Path(output, f"{table.shown.name}.tex"), to_latex(table.shown))

        audits = {each.study.id: each.audit for each in studies if each.audit}
        contents = Contents(described, tables.frames, tables.recommendations, audits)
        write_text(Path(output, "summary.txt"), printable(closing_summary(contents)) + "\n")


@dataclass(frozen=True, kw_only=True)
class FromTables(FromStudies):
    tables: str

    def contents(self) -> "Contents":
        """What the figures and the page are made from."""
        from frozencal.model.audit import read_audit, read_thumbnails
        from frozencal.model.recommendation import read_recommendations
        from frozencal.report.contents import TABLES_READ, Contents
        from frozencal.report.tables import read_tables

        described = read_experiment(self.experiment)
        recommendations = read_recommendations(self.tables)
        chosen = {each.study for each in recommendations.recommendations}
        files = {study.id: study.files for study in described.studies if study.id in chosen}

        def of_kind(kind: str) -> dict[str, str]:
            return {study: paths[kind] for study, paths in files.items() if kind in paths}

        return Contents(
            described,
            read_tables(self.tables, TABLES_READ),
            recommendations,
            {s: audit for s, path in of_kind("audit").items() if (audit := read_audit(path))},
            {study: read_thumbnails(path) for study, path in of_kind("thumbnails").items()},
        )


class DrawFigures(FromTables):
    writes = "results/{name}/figures"

    def run(self, output: str) -> None:
        from frozencal.report.figures import draw_figures
        from frozencal.report.style import write_figures

        write_figures(output, draw_figures(self.contents()))


@dataclass(frozen=True, kw_only=True)
class WriteReport(FromTables):
    writes = "results/{name}/report.html"

    figures: str

    def run(self, output: str) -> None:
        from frozencal.report.page import render_page
        from frozencal.report.style import read_figures

        write_text(output, render_page(self.contents(), read_figures(self.figures)))


@dataclass(frozen=True, kw_only=True)
class UnpackArchive(Stage):
    """Take one verified file from an archive."""

    writes = "results/cache/unpacked/{job}.bin"

    archive: Unkeyed[str]
    member: str
    checksum: str

    def run(self, output: str) -> None:
        unpack_member(self.archive, output, member=self.member, checksum=self.checksum)


# Planning


def plan_publishing(
    jobs: Jobs, outline: Experiment, studies: Sequence["PlannedStudy"], recorded: Output | None
) -> dict[str, Output]:
    """The files that people read, by their rules."""
    name, files = outline.name, [file for study in studies for file in study.files.values()]
    upstream = jobs.upstream_of(files)
    settings = [each.trained.setting for each in studies if each.trained]
    describing = DescribeExperiment(
        outline=replace(outline, studies=[replace(s.study, files=s.files) for s in studies]),
        manifests={j.label: Output.of(j) for j in upstream if j.rule == "build_manifest"},
        weights=_networks(jobs, [job for job in upstream if job.rule == "store_weights"]),
        logs=[JobLog(job.rule, job.label, job.log) for job in upstream],
        backbones={each.backbone_name: str(each.weights) for each in settings if each.weights},
        recorded=recorded,
    )
    described = jobs.add(name, describing, Cost(memory_mb=3000))
    cost = Cost(seconds=5 + 5 * len(studies), memory_mb=2000 + 50 * len(studies))
    tables = jobs.add(name, WriteTables(experiment=described, files=files), cost)
    figures = jobs.add(name, DrawFigures(experiment=described, files=files, tables=tables), cost)
    page = WriteReport(experiment=described, files=files, tables=tables, figures=figures)
    published = [described, tables, figures, jobs.add(name, page, cost)]

    if logits := {as_path(each.study.id): each.predictions for each in studies if each.predictions}:
        features = {
            f"{as_path(each.study.id)}/{as_path(set_name.replace('/', '_'))}": file
            for each in studies
            for set_name, file in _named_features(each).items()
        }
        published.append(jobs.add(name, LinkFeatures(files=features)))
        published.append(jobs.add(name, LinkLogits(files=logits)))
    return {output.job.rule: output for output in published}


def _networks(jobs: Jobs, stored: Sequence[Job]) -> dict[str, StoredWeights]:
    networks: dict[str, StoredWeights] = {}
    for job in stored:
        spec, checkpoint = job.arguments["spec"], job.arguments["checkpoint"]
        trained = jobs.by_output.get(checkpoint)
        origin = "trained by the workflow" if trained else checkpoint
        source = ", ".join(str(part) for part in [*spec.values(), origin] if part)
        name = trained.label if trained else job.label
        name = job.name if name in networks else name  # a checkpoint for each dataset
        networks[name] = StoredWeights(Output.of(job), source)
    return networks


def _named_features(planned: "PlannedStudy") -> dict[str, str]:
    """The sets that a study is scored on, and those that its probes train and validate on."""
    assert planned.trained
    named = {each.eval_set: each.features for each in planned.trained.tests}
    if planned.study.track == "probing" and planned.trained.train:
        train, val = planned.trained.train[0].features, planned.trained.val[0].features
        named |= {"pool": train} if train == val else {"train": train, "val": val}
    return named
