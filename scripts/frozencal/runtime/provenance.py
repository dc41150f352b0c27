"""experiment.json: what was run, on which data and weights, with what, and at what cost."""

import platform
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from frozencal.analysis.studies import DatasetFacts, Experiment, JobUsage, WeightsFacts
from frozencal.data.manifest import SPLITS, read_manifest
from frozencal.files import PathLike, Record, digest, file_digest
from frozencal.plan.jobs import Job
from frozencal.runtime.orders import current_orders
from frozencal.runtime.usage import read_usage

_SIZE_TOLERANCE = 0.02  # some of the catalogue's sizes are estimates


def with_provenance(
    outline: Experiment, manifests: Mapping[str, PathLike], weights: Mapping[str, PathLike]
) -> Experiment:
    """Add what is known only once the jobs have run. The mappings' keys are jobs' names."""
    jobs = next(plan for plan in current_orders().plans.values() if plan.name == outline.name).jobs
    entries = outline.config["datasets"]
    datasets = {
        job.label: _dataset(job.output, entries[job.label]) for job in jobs if job.name in manifests
    }
    partial = {
        name for name, facts in datasets.items() if "sizes" in entries[name] and not facts.complete
    }
    studies = []
    for study in outline.studies:
        cut_short = [f"only part of {name} was used" for name in study.datasets if name in partial]
        studies.append(replace(study, deviations=[*study.deviations, *cut_short]))

    usage, versions = [], defaultdict(set)
    for job in jobs:
        if job.name != job.label and (used := read_usage(job.log)):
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
    versions["python"].add(platform.python_version())
    return replace(
        outline,
        studies=studies,
        datasets=datasets,
        weights=_networks(jobs, weights),
        versions={name: ", ".join(sorted(found)) for name, found in sorted(versions.items())},
        usage=usage,
    )


def _networks(jobs: Sequence[Job], weights: Mapping[str, PathLike]) -> dict[str, WeightsFacts]:
    by_output = {job.output: job for job in jobs}
    networks = {}
    for job in (job for job in jobs if job.name in weights):
        spec, checkpoint = job.arguments["spec"], job.arguments["checkpoint"]
        trained = by_output.get(checkpoint)
        origin = "trained by the workflow" if trained else checkpoint
        source = ", ".join(str(part) for part in [*spec.values(), origin] if part)
        name = trained.label if trained else job.label
        name = job.name if name in networks else name  # a checkpoint for each dataset
        networks[name] = WeightsFacts(file_digest(job.output), source)
    return networks


def is_whole(found: Mapping[str, int], expected: Mapping[str, int]) -> bool:
    """Test rows are counted apart, since half of them could go missing within a large total."""
    pairs = [(sum(found.values()), sum(expected.values())), (found["test"], expected.get("test"))]
    return all(abs(ours - full) <= _SIZE_TOLERANCE * full for ours, full in pairs if full)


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
