"""The jobs of one study. From their heads on, probes and prompts share them all."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from itertools import product
from typing import Any

from frozencal.analysis.studies import AnalysisSettings, Study, StudyEntry, Track
from frozencal.config.checks import find_methods
from frozencal.config.schema import Config, Training, resolve_protocols
from frozencal.errors import InputError
from frozencal.files import Record
from frozencal.model.rules import Policy
from frozencal.plan import costs
from frozencal.plan.auditing import plan_audit
from frozencal.plan.code_keys import method_key
from frozencal.plan.datasets import UnavailableError
from frozencal.plan.deviations import deviations
from frozencal.plan.features import FeaturePlanner, Setting
from frozencal.plan.jobs import Cost, Job, Jobs
from frozencal.registry import Method


@dataclass(frozen=True)
class PlannedStudy:
    study: StudyEntry
    files: dict[str, Job]  # what the tables are made from, by kind
    export: Record = field(default_factory=dict)  # what serving its model takes
    predictions: Job | None = None


def describe(
    config: Config,
    setting: Setting,
    track: Track,
    scored: Iterable[str],
    methods: Sequence[Method] = (),
    **particulars: Any,
) -> StudyEntry:
    """`scored` names the study's evaluation sets, some of which may be other datasets."""
    name = setting.dataset.name
    datasets = [name, *(each for each in scored if each in config.shift.test_on.get(name, []))]
    known = find_methods(config.plugin_files)
    if not methods:
        by_protocol = {each.name: each.methods for each in resolve_protocols(config.prompting)}
        listed = by_protocol.get(particulars.get("protocol", ""), config.probing.methods)
        methods = [getattr(known, track)[each].method for each in listed]
    calibrators = [known.calibrators[each].method for each in config.analysis.calibrators]
    return StudyEntry(
        track=track,
        dataset=name,
        backbone=setting.backbone_name,
        family=setting.family,
        miniature=bool(setting.backbone and setting.backbone.miniature),
        methods={each.name: each for each in [*methods, *calibrators]},
        datasets=datasets,
        deviations=deviations(config, setting, track, datasets),
        **particulars,
    )


def scored_sets(
    planner: FeaturePlanner, setting: Setting, *, held_out: str = "", other_datasets: bool = True
) -> dict[str, Job]:
    """The features of the test set and of each shifted set, by name."""
    dataset, shift = setting.dataset, planner.config.shift
    test: Record = {"splits": ["test"], "domains": dataset.train_domains}
    if held_out:
        test = {"splits": ["train", "val", "test"], "domains": [held_out]}
    sets = {"test": planner.features(setting, held_out or "test", test)}

    if dataset.train_domains and not held_out:
        for domain in sorted(set(dataset.domains) - set(dataset.train_domains)):
            rows = {"splits": ["test"], "domains": [domain]}
            sets[f"domain:{domain}"] = planner.features(setting, domain, rows)
    corruptions = shift.corruptions if setting.backbone else []
    for corruption, strength in product(corruptions, shift.strengths):
        name = f"{corruption}-{strength}"
        view = {"kind": "corrupted", "corruption": corruption, "strength": strength}
        sets[name] = planner.features(setting, name, test, view=view)
    for name in shift.test_on.get(dataset.name, []) if other_datasets else []:
        with suppress(UnavailableError):  # the planner lists it as not run
            target = planner.dataset(name)
            if bool(target.width) != bool(dataset.width):
                raise InputError(
                    f"shift.test_on: one of {dataset.name} and {name} holds images and the other "
                    "features. Pair datasets of one kind."
                )
            sets[name] = planner.features(setting, "test", {"splits": ["test"]}, of=target)
    return sets


def plan_study(
    planner: FeaturePlanner,
    setting: Setting,
    study: StudyEntry,
    section: Training,
    heads: list[Job],
    sets: list[Record],
    runs: int,
    selection: Job | None = None,
    training: Sequence[Record] = (),
) -> PlannedStudy:
    """Plan predictions on `sets`, their scores and comparisons, and the study's best model.

    `sets` and `training` hold the fields of `stages.inputs.StoredSet`.
    """
    config, jobs, dataset = planner.config, planner.jobs, setting.dataset
    study = replace(study, settings=analysis_settings(config, section))
    val = [each for each in sets if each["eval_set"] == "val"]
    tests = [each for each in sets if each["eval_set"] != "val"]
    size = (runs, dataset.sizes["val"] + len(tests) * dataset.sizes["test"], dataset.classes)
    trained = {"heads": heads, "seeds": section.seeds}
    predictions = jobs.add(
        "predict_study",
        study.id,
        trained | {"sets": sets},
        cost=costs.analysis(*size, stores_logits=True),
    )

    known = find_methods(config.plugin_files)
    used = [*map(known.calibrators.get, config.analysis.calibrators), *known.metrics.values()]
    users = [each for each in used if each and each.user_file]

    def analyse(rule: str, arguments: Record, cost: Cost) -> Job:
        return jobs.add(
            rule,
            study.id,
            {"predictions": predictions, **_for_analysis(study), **arguments},
            unkeyed={"plugins": sorted({str(each.file) for each in users})},
            depends_on=[method_key(each) for each in users],
            cost=cost,
        )

    cost = costs.analysis(*size)
    files = {"results": analyse("score_study", {}, cost)}
    files |= {"selection": selection} if selection else {}
    files["significance"] = plan_comparisons(jobs, study, files["results"], cost)
    if not study.model_name:
        return PlannedStudy(study, files, predictions=predictions)

    policy = Policy(**config.analysis.model_dump(include={each.name for each in fields(Policy)}))
    features_mb = dataset.rows * setting.width("2L") * 4 / costs.MB
    cost = replace(cost, memory_mb=cost.memory_mb + 2 * features_mb)
    scored, fitted_on = {"results": files["results"]}, {"train": list(training), "val": val}
    model = analyse("build_model", trained | scored | fitted_on | {"policy": policy}, cost)
    files["finalist"] = analyse("test_model", scored | {"model": model, "sets": tests}, cost)
    files |= plan_audit(planner, setting, model, training, val, tests[0]["features"])
    export = {
        "model": model,
        "manifest": dataset.manifest,
        "weights": setting.weights,
        "options": setting.options,
        "miniature": study.miniature,
        "normalize": setting.normalize,
    }
    return PlannedStudy(study, files, export, predictions)


def plan_comparisons(jobs: Jobs, study: StudyEntry, results: Job, cost: Cost) -> Job:
    arguments = {"results": results, **_for_analysis(study)}
    return jobs.add("compare_study", study.id, arguments, cost=cost)


def analysis_settings(config: Config, section: Training) -> AnalysisSettings:
    names = {each.name for each in fields(AnalysisSettings)}
    return AnalysisSettings(
        **config.analysis.model_dump(include=names), select_on=section.select_on
    )


def _for_analysis(entry: StudyEntry) -> Record:
    """A study and its settings, less what only readers and the model need, to keep keys narrow."""
    study = {each.name: getattr(entry, each.name) for each in fields(Study)}
    study["methods"] = {name: replace(each, summary="") for name, each in entry.methods.items()}
    return {"study": study, "settings": entry.settings}
