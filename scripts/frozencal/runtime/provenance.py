"""experiment.json: what was run, on which data and weights, with what, and at what cost."""

import platform
from collections import defaultdict
from collections.abc import Mapping

from frozencal.data.manifest import SPLITS, read_manifest
from frozencal.plan.stored import plan_file, read_plan
from frozencal.runtime.job import read_usage
from frozencal.storage.files import PathLike, Record, file_digest, read_json, write_json
from frozencal.storage.keys import digest

_SIZE_TOLERANCE = 0.02  # some of the catalogue's sizes are estimates


def describe_experiment(
    output: PathLike,
    *,
    outline: Record,
    manifests: Mapping[str, PathLike],
    weights: Mapping[str, PathLike],
    recorded: PathLike | None,
) -> None:
    """Complete `outline` from the jobs' outputs, or from what an archive `recorded`."""
    if recorded:
        described = read_json(recorded, "experiment") | {"studies": outline["studies"]}
        write_json(output, "experiment", described)
        return

    config, jobs = outline["config"], read_plan(plan_file(outline["name"])).jobs
    datasets = {
        job.label: _dataset(job.output, config["datasets"][job.label])
        for job in jobs
        if job.name in manifests
    }
    for study in outline["studies"]:
        for name in study["datasets"]:
            if "sizes" in config["datasets"][name] and not datasets[name]["complete"]:
                study["deviations"].append(f"only part of {name} was used")

    by_output = {job.output: job for job in jobs}
    networks = {}
    for job in (job for job in jobs if job.name in weights):
        spec, checkpoint = job.arguments["spec"], job.arguments["checkpoint"]
        trained = by_output.get(checkpoint)
        origin = "trained by the workflow" if trained else checkpoint
        source = ", ".join(filter(None, [*spec.values(), origin]))
        name = trained.label if trained else job.label
        name = job.name if name in networks else name  # a checkpoint for each dataset
        networks[name] = {"checksum": file_digest(job.output), "source": source}

    usage, versions = [], defaultdict(set)
    for job in jobs:
        if job.name != job.label and (used := read_usage(job.log)):
            for library, version in used.pop("versions").items():
                versions[library].add(version)
            usage.append({"rule": job.rule, "job": job.label, **used})
    versions["python"].add(platform.python_version())
    facts = {
        "datasets": datasets,
        "weights": networks,
        "versions": {name: ", ".join(sorted(found)) for name, found in sorted(versions.items())},
        "usage": usage,
    }
    write_json(output, "experiment", outline | facts)


def is_whole(found: Mapping[str, int], expected: Mapping[str, int]) -> bool:
    """Test rows are counted apart, since half of them could go missing within a large total."""
    pairs = [(sum(found.values()), sum(expected.values())), (found["test"], expected.get("test"))]
    return all(abs(ours - full) <= _SIZE_TOLERANCE * full for ours, full in pairs if full)


def _dataset(path: PathLike, entry: Record) -> Record:
    manifest = read_manifest(path)
    rows = manifest.rows
    sizes = {split: int((rows["split"] == split).sum()) for split in SPLITS}
    content = [rows[column].tolist() for column in ("id", "hash", "label", "split")]
    return {
        "title": entry.get("title", ""),
        "checksum": digest([manifest.classes, content]),
        "sizes": sizes,
        "classes": len(manifest.classes),
        "made_splits": manifest.made_splits,
        "warnings": manifest.warnings,
        "complete": is_whole(sizes, entry.get("sizes", sizes)) and "limit" not in entry,
    }
