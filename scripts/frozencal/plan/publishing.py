"""Jobs that write what people read, under results/<name>/."""

from frozencal.files import Record
from frozencal.plan.experiment import PlannedExperiment, parts_of
from frozencal.plan.jobs import Cost, Job
from frozencal.plan.studies import analysis_settings


def publish(experiment: PlannedExperiment) -> list[Job]:
    """Plan the files that people read. The last job packs the archive, and runs only on request."""
    config, jobs, studies = experiment.config, experiment.jobs, experiment.studies
    name = config.name
    outline = {
        "name": name,
        "note": config.note,
        "paper": config.paper,
        "config": _as_used(experiment),
        "export": config.export or bool(experiment.to_label),
        "not_run": experiment.not_run,
        "settings": analysis_settings(config, config.probing),
        "studies": [vars(each.study) | {"files": each.files} for each in studies],
    }
    upstream = jobs.upstream_of([job for study in studies for job in study.files.values()])

    def made_by(rule: str) -> dict[str, Job]:
        return {job.name: job for job in upstream if job.rule == rule}

    described = jobs.add(
        "describe_experiment",
        name,
        {
            "outline": outline,
            "manifests": made_by("build_manifest"),
            "weights": made_by("store_weights"),
            "recorded": experiment.recorded,
        },
        cost=Cost(memory_mb=3000),
    )
    cost = Cost(seconds=5 + 5 * len(studies), memory_mb=2000 + 50 * len(studies))
    read = {"experiment": described}
    files = [study.files for study in studies]
    tables = jobs.add("write_tables", name, read, depends_on=files, cost=cost)
    figures = jobs.add("draw_figures", name, read | {"tables": tables}, cost=cost)
    report = jobs.add(
        "write_report", name, read | {"tables": tables, "figures": figures}, cost=cost
    )
    published = [described, tables, figures, report]

    exports = {each.study.id: each.export for each in studies if each.export}
    plugins = sorted(
        {file for each in studies for file in each.files["results"].arguments.get("plugins", [])}
    )
    if exports and (config.export or experiment.to_label):
        models = jobs.add(
            "export_models", name, {"tables": tables, "studies": exports, "plugins": plugins}
        )
        published.append(models)
        if config.predict and experiment.to_label:
            labelling = {
                "models": models,
                "name": config.predict.model,
                "folder": experiment.to_label,
                "plugins": plugins,
            }
            published.append(
                jobs.add(
                    "label_images",
                    name,
                    labelling,
                    unkeyed={"device": config.device},
                    cost=Cost(seconds=600, memory_mb=4000, threads=8),
                )
            )

    logits = [study.predictions for study in studies if config.archive_logits and study.predictions]
    packed = read | {"logits": logits, "plugins": config.plugin_files}
    packed["thumbnails"] = config.archive_thumbnails
    archive = jobs.add("pack_archive", name, packed, depends_on=files, cost=cost)
    return [*published, archive]


def _as_used(experiment: PlannedExperiment) -> Record:
    """The resolved configuration, without the catalogue entries that nothing uses."""
    config = experiment.config
    settings = [part.split("/") for part in parts_of(config) if "/" in part]
    datasets, backbones = {pair[0] for pair in settings}, {pair[1] for pair in settings}
    datasets |= {target for name in datasets for target in config.shift.test_on.get(name, [])}
    for name in backbones & config.backbones.keys():
        if miniature := config.backbones[name].miniature:
            datasets.add(miniature.captions)
            backbones.add(miniature.image_tower)
    used = config.model_dump(exclude_none=True)
    used["datasets"] = {name: used["datasets"][name] for name in sorted(datasets)}
    used["backbones"] = {
        n: used["backbones"][n] for n in sorted(backbones & config.backbones.keys())
    }
    return used
