"""From a configuration to the plan of its experiment, and of each of its parts."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from frozencal.analysis.archive import EXPERIMENT_MEMBER, member_of
from frozencal.analysis.studies import Experiment, NotRun
from frozencal.config.checks import find_methods
from frozencal.config.loading import load_config
from frozencal.config.schema import Config, resolve_protocols
from frozencal.data.manifest import read_manifest
from frozencal.errors import InputError
from frozencal.files import FINGERPRINTS, Fingerprints, PathLike, Record
from frozencal.migrations.archives import read_index
from frozencal.workflow.analysis import (
    PlannedStudy,
    analysis_settings,
    plan_comparisons,
    plan_given,
)
from frozencal.workflow.code_keys import remembering_code
from frozencal.workflow.data import (
    PlannedDataset,
    UnavailableError,
    require_caught_classes,
    retry_downloads,
)
from frozencal.workflow.features import FeaturePlanner
from frozencal.workflow.jobs import (
    Cost,
    Jobs,
    LeftOut,
    Output,
    Plan,
    RunPlans,
    RunSettings,
    UserFile,
    plan_file,
    read_plan,
)
from frozencal.workflow.model import choose_model_to_predict_with, plan_exports, plan_model
from frozencal.workflow.probing import plan_probing
from frozencal.workflow.prompting import plan_prompting
from frozencal.workflow.publishing import UnpackArchive, plan_publishing
from frozencal.workflow.race import enter_final, enter_race
from frozencal.workflow.worker import visible_gpus


class Planner:
    """Plans what Snakemake's `config`, read from `files`, asks for."""

    def __init__(
        self, given: Mapping[str, Any], files: Sequence[PathLike], may_download: bool = False
    ) -> None:
        started = time.time_ns()
        config = load_config(given, [os.path.relpath(file) for file in files])
        if config.archive:
            config.name = _name_for_rebuild(config.archive, given.get("name") and config.name)
        elif may_download:
            retry_downloads(config)
        with remembering_code(Path(FINGERPRINTS, "code.json")):
            self.whole = (
                _plan_rebuild(config) if config.archive else plan_experiment(config, Fingerprints())
            )
            plan = self.whole.plan()
        has_cuda = config.device == "cuda" or (config.device == "auto" and visible_gpus())
        self.plans = RunPlans(_parts_of(config), {"": plan}, started, "cuda" if has_cuda else "cpu")


@dataclass(frozen=True)
class PlannedExperiment:
    config: Config
    jobs: Jobs
    studies: list[PlannedStudy]
    not_run: list[NotRun] = field(default_factory=list)
    to_label: UserFile | None = None
    recorded: Output | None = None  # the experiment.json of an archive

    def plan(self) -> Plan:
        """Add the jobs that publish it, and list all that they rest on."""
        config, jobs = self.config, self.jobs
        outline = Experiment(
            name=config.name,
            note=config.note,
            paper=config.paper,
            config=_as_used(config),
            export=config.export or bool(self.to_label),
            not_run=self.not_run,
            settings=analysis_settings(config, config.probing),
        )
        published = plan_publishing(jobs, outline, self.studies, self.recorded)
        exports = plan_exports(jobs, config, self.studies, published, self.to_label)
        reasons = {entry.dataset: entry.reason for entry in self.not_run}
        return Plan(
            config.name,
            RunSettings(config.device, list(config.paper), config.archive),
            [LeftOut(*entry) for entry in reasons.items()],
            jobs.upstream_of([*published.values(), *exports]),
        )

    def part(self, part: str) -> "PlannedExperiment":
        """The studies of one table or setting, as an experiment of their own."""
        if self.config.race:  # a setting that is asked for by name cannot drop out
            unraced = self.config.model_copy(update={"race": False})
            return plan_experiment(unraced, Fingerprints()).part(part)
        patterns = self.config.parts.get(part, [part, f"{part}/*"])

        def belongs(name: str) -> bool:
            return any(fnmatchcase(name, pattern) for pattern in patterns)

        name = f"{self.config.name}.{part.replace('/', '-')}"
        part_alone = replace(
            self,
            config=self.config.model_copy(update={"name": name}),
            studies=[each for each in self.studies if belongs(each.study.id)],
            not_run=[e for e in self.not_run if belongs(e.id) or belongs(f"{e.id}/")],
            to_label=None,
        )
        if not (part_alone.studies or part_alone.not_run):
            ids = [each.study.id for each in self.studies]
            raise InputError(
                f"parts.{part}: no study matches {', '.join(patterns)}. "
                f"Use patterns of study ids, such as {', '.join(ids[:3])}."
            )
        return part_alone


def plan_experiment(config: Config, prints: Fingerprints) -> PlannedExperiment:
    planner = FeaturePlanner(config, Jobs(), prints)
    known = find_methods(config.plugins)
    wanted = [(label, None) for label in config.probing.settings] + [
        (label, protocol)
        for protocol in resolve_protocols(config.prompting)
        for label in protocol.settings
    ]
    studies, not_run = [], []
    for label, protocol in wanted:
        dataset, backbone = label.split("/")
        left_out = partial(
            NotRun,
            id=f"{label}/{protocol.name}" if protocol else label,
            track="prompting" if protocol else "probing",
            backbone=backbone,
            protocol=protocol.name if protocol else "",
        )
        try:
            setting = planner.setting(label)
        except UnavailableError as error:
            not_run.append(left_out(dataset=dataset, reason=str(error)))
            continue
        if protocol:
            studies += plan_prompting(planner, setting, protocol, known.prompting)
        elif setting.dataset.holds_predictions:
            studies.append(plan_given(planner, setting))
        else:
            studies += plan_probing(planner, enter_race(planner, setting), known.probing)
        told = {earlier.dataset for earlier in not_run}
        not_run += [
            left_out(dataset=target, reason=planner.unavailable[target])
            for target in config.shift.test_on.get(dataset, [])
            if target in planner.unavailable and target not in told
        ]
    studies = [plan_model(planner, enter_final(planner, each, studies)) for each in studies]
    for each in studies:
        if each.model and each.trained and config.analysis.catch:
            _check_catch_early(each.trained.setting.dataset, list(config.analysis.catch))
    planner.plan_encoding({each.study.id: [*each.files.values()] for each in studies})

    to_label = None
    if config.predict:
        choose_model_to_predict_with(config, studies)
        to_label = UserFile.of(config.predict.folder, prints.of_tree(config.predict.folder))
    return PlannedExperiment(config, planner.jobs, studies, not_run, to_label)


def _check_catch_early(dataset: PlannedDataset, names: list[str]) -> None:
    """Now if the manifest is there, and otherwise in the job that makes it."""
    dataset.manifest.job.arguments["catch"] = names
    if os.path.exists(dataset.manifest):
        require_caught_classes(dataset.name, read_manifest(dataset.manifest).classes, names)


def _parts_of(config: Config) -> list[str]:
    prompted = [s for protocol in resolve_protocols(config.prompting) for s in protocol.settings]
    return sorted({*config.parts, *config.probing.settings, *prompted})


def _as_used(config: Config) -> Record:
    """The resolved configuration, without the catalogue entries that nothing uses."""
    settings = [part.split("/") for part in _parts_of(config) if "/" in part]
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


# The experiment that rebuilds tables and figures from an archive alone.


def _name_for_rebuild(archive: str, chosen: str | None = None) -> str:
    """The chosen name, or else the archived one. A rebuild never takes an experiment's place."""
    name = chosen or load_config({"archive": archive, "name": read_index(archive)[0].name}).name
    while plan_file(name).exists() and not read_plan(plan_file(name)).archive:
        name += ".rebuilt"
    return name


def _plan_rebuild(config: Config) -> PlannedExperiment:
    archive, jobs = config.archive, Jobs()
    assert archive
    experiment, checksums = read_index(archive)

    def unpack(member: str) -> Output:
        stage = UnpackArchive(archive=archive, member=member, checksum=checksums[member])
        return jobs.add(member, stage)

    studies = []
    for index, study in enumerate(experiment.studies):
        members = {kind: member_of(index, kind, path) for kind, path in study.files.items()}
        files = {kind: unpack(member) for kind, member in members.items() if member in checksums}
        cost = Cost(seconds=60, memory_mb=4000)
        files["significance"] = plan_comparisons(jobs, study, files["results"], cost)
        studies.append(PlannedStudy(study, files))
    return PlannedExperiment(config, jobs, studies, recorded=unpack(EXPERIMENT_MEMBER))
