"""An experiment: every study that a configuration asks for."""

from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial

from frozencal.analysis.studies import NotRun
from frozencal.config.checks import find_methods
from frozencal.config.schema import Config, resolve_protocols
from frozencal.errors import InputError, did_you_mean
from frozencal.files import Fingerprints
from frozencal.plan.datasets import UnavailableError
from frozencal.plan.features import FeaturePlanner
from frozencal.plan.given import plan_given
from frozencal.plan.jobs import Job, Jobs, UserFile
from frozencal.plan.probing import plan_probing
from frozencal.plan.prompting import plan_prompting
from frozencal.plan.studies import PlannedStudy


@dataclass(frozen=True)
class PlannedExperiment:
    config: Config
    jobs: Jobs
    studies: list[PlannedStudy]
    not_run: list[NotRun] = field(default_factory=list)
    to_label: UserFile | None = None
    recorded: Job | None = None  # the experiment.json of an archive

    def part(self, part: str) -> "PlannedExperiment":
        """The studies of one table or setting, as an experiment of their own."""
        patterns = self.config.parts.get(part, [part, f"{part}/*"])

        def belongs(name: str) -> bool:
            return any(fnmatchcase(name, pattern) for pattern in patterns)

        part_alone = replace(
            self,
            config=self.config.model_copy(update={"name": part_name(self.config, part)}),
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


def parts_of(config: Config) -> list[str]:
    prompted = [s for protocol in resolve_protocols(config.prompting) for s in protocol.settings]
    return sorted({*config.parts, *config.probing.settings, *prompted})


def part_name(config: Config, part: str) -> str:
    return f"{config.name}.{part.replace('/', '-')}"


def plan_experiment(config: Config, prints: Fingerprints) -> PlannedExperiment:
    planner = FeaturePlanner(config, Jobs(), prints)
    known = find_methods(config.plugin_files)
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
            studies += plan_probing(planner, setting, known.probing)
        told = {earlier.dataset for earlier in not_run}
        not_run += [
            left_out(dataset=target, reason=planner.unavailable[target])
            for target in config.shift.test_on.get(dataset, [])
            if target in planner.unavailable and target not in told
        ]
    planner.extraction.plan_encoding({each.study.id: [*each.files.values()] for each in studies})

    to_label = None
    if config.predict:
        _check_model_to_predict_with(config, studies)
        to_label = UserFile(config.predict.folder, prints.of_tree(config.predict.folder))
    return PlannedExperiment(config, planner.jobs, studies, not_run, to_label)


def _check_model_to_predict_with(config: Config, studies: list[PlannedStudy]) -> None:
    assert config.predict
    can_read_images = [each.study for each in studies if each.export.get("weights")]
    names = list(dict.fromkeys(filter(None, (study.model_name for study in can_read_images))))
    if not names:
        raise InputError(
            "predict: no model of this experiment can read images. It takes a probing or "
            "few_shot setting with a backbone; add one, or remove predict."
        )
    chosen = config.predict.model
    if chosen is None and len({name.removesuffix(".prompt") for name in names}) == 1:
        config.predict.model = names[0]
    elif chosen not in names:
        raise InputError(
            f"predict.model: say which model labels the images{did_you_mean(chosen or '', names)}. "
            f"Choose from: {', '.join(names)}."
        )
