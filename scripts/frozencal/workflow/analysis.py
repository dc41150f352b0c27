"""From a study's heads to its scores and tests. From here on, probes and prompts share all jobs."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import TYPE_CHECKING

from frozencal.analysis.predictions import (
    SetUse,
    join_heads,
    predict,
    read_predictions,
    set_warnings,
    write_predictions,
)
from frozencal.analysis.studies import (
    GIVEN,
    AnalysisSettings,
    Study,
    StudyEntry,
    Track,
    identity_heads,
)
from frozencal.backbones.views import View
from frozencal.config.checks import find_methods
from frozencal.config.schema import Config, Training
from frozencal.data.manifest import RowSelection
from frozencal.errors import InputError
from frozencal.features import FeatureSet, read_features
from frozencal.files import require_unchanged
from frozencal.heads import Heads, Run, read_heads
from frozencal.model.rules import Policy
from frozencal.registry import Method, load_plugins
from frozencal.workflow.code_keys import method_key
from frozencal.workflow.costs import MB
from frozencal.workflow.data import UnavailableError, plan_unlearnt
from frozencal.workflow.jobs import Cost, Jobs, Output, Stage, Unkeyed, field_names

if TYPE_CHECKING:  # the env of these stages lacks what encodes images
    from frozencal.workflow.features import FeaturePlanner, Setting


@dataclass(frozen=True, kw_only=True)
class StoredSet(SetUse):
    features: str  # the file
    zero_shot: str | None = None  # a heads file, for a set of new classes


def read_study_heads(files: Sequence[str], seeds: Sequence[int], val: StoredSet) -> Heads:
    """A study without `files` is one of a user's own predictions."""
    if not files:
        return identity_heads(read_features(val.features).examples.classes)
    return join_heads([read_heads(file) for file in files], seeds)


def features_for(run: Run, sets: Sequence[StoredSet]) -> FeatureSet | None:
    return next((read_features(each.features) for each in sets if each.is_for(run)), None)


@dataclass(frozen=True, kw_only=True)
class PredictStudy(Stage):
    """Apply a study's heads to its validation, test and shifted sets."""

    writes = "results/cache/predictions/{job}.safetensors"

    heads: Sequence[str]
    sets: Sequence[StoredSet]
    seeds: Sequence[int]

    def run(self, output: str) -> None:
        trained = read_study_heads(self.heads, self.seeds, self.sets[0])
        blocks, warnings = [], list(trained.warnings)
        for each in self.sets:
            features = read_features(each.features)
            warnings += set_warnings(trained, features, each)
            zero_shot = read_heads(each.zero_shot).heads[0] if each.zero_shot else None
            blocks.append(predict(trained, features, each, zero_shot))
        write_predictions(output, blocks, list(dict.fromkeys(warnings)))


@dataclass(frozen=True, kw_only=True)
class WithPlugins(Stage):
    """A stage that may run users' calibrators and metrics."""

    plugins: Unkeyed[Sequence[str]] = ()  # their code enters the key, wherever it lies

    def load_plugins(self) -> None:
        load_plugins(self.plugins)
        require_unchanged(*self.plugins)


@dataclass(frozen=True, kw_only=True)
class ScoreStudy(WithPlugins):
    """Calibrate and score a study's predictions."""

    writes = "results/cache/scores/{job}.safetensors"

    predictions: str
    study: Study
    settings: AnalysisSettings

    def run(self, output: str) -> None:
        from frozencal.analysis.results import write_results
        from frozencal.analysis.scoring import score_study

        self.load_plugins()
        blocks, warnings = read_predictions(self.predictions)
        write_results(output, score_study(self.study, blocks, self.settings, warnings))


@dataclass(frozen=True, kw_only=True)
class CompareStudy(Stage):
    """Test the differences between a study's methods."""

    writes = "results/cache/significance/{job}.parquet"

    results: str
    study: Study
    settings: AnalysisSettings

    def run(self, output: str) -> None:
        from frozencal.analysis.results import read_results
        from frozencal.analysis.significance import compare_study, write_comparisons

        results = read_results(self.results)
        write_comparisons(output, compare_study(self.study, results, self.settings))


# Planning


@dataclass(frozen=True)
class Trained:
    """A study's heads, and the sets that they meet."""

    setting: "Setting"
    heads: Sequence[Output]
    seeds: Sequence[int]
    runs: int
    train: Sequence[StoredSet]
    val: Sequence[StoredSet]
    tests: Sequence[StoredSet]  # the test set, and then the shifted ones

    def cost(self, stores_logits: bool = False) -> Cost:
        """Of a pass over all their logits."""
        dataset, runs = self.setting.dataset, self.runs
        rows = dataset.sizes["val"] + len(self.tests) * dataset.sizes["test"]
        return Cost(
            seconds=3 + runs * rows * (dataset.classes + 100) / 2e7,
            memory_mb=1000 + (10 * rows * dataset.classes + 6 * runs * rows) * 8 / MB,
            disk_mb=runs * rows * (dataset.classes if stores_logits else 3) * 4 / MB,
        )


@dataclass(frozen=True)
class PlannedStudy:
    study: StudyEntry
    files: dict[str, Output]  # what the tables are made from, by kind
    # A study from an archive has none of these.
    trained: Trained | None = None
    predictions: Output | None = None
    model: Output | None = None


def describe(
    config: Config,
    setting: "Setting",
    track: Track,
    scored: Iterable[str],
    methods: Sequence[Method],
) -> StudyEntry:
    """`scored` names the study's evaluation sets, some of which may be other datasets."""
    name = setting.dataset.name
    datasets = [name, *(each for each in scored if each in config.shift.test_on.get(name, []))]
    known = find_methods(config.plugins)
    calibrators = [known.calibrators[each].method for each in config.analysis.calibrators]
    return StudyEntry(
        track=track,
        dataset=name,
        backbone=setting.backbone_name,
        family=setting.family,
        miniature=bool(setting.backbone and setting.backbone.miniature),
        methods={each.name: each for each in [*methods, *calibrators]},
        datasets=datasets,
        deviations=_deviations(config, setting, track, datasets, methods),
        settings=analysis_settings(config, getattr(config, track)),
    )


def scored_sets(
    planner: "FeaturePlanner",
    setting: "Setting",
    *,
    held_out: str = "",
    other_datasets: bool = True,
) -> dict[str, Output]:
    """The features of the test set and of each shifted set, by name."""
    dataset, shift = setting.dataset, planner.config.shift
    test = RowSelection(splits=["test"], domains=dataset.train_domains)
    if held_out:
        test = RowSelection(splits=["train", "val", "test"], domains=[held_out], unseen=True)
    sets = {"test": planner.features(setting, held_out or "test", test)}

    if dataset.train_domains and not held_out:
        for domain in sorted(set(dataset.domains) - set(dataset.train_domains)):
            rows = RowSelection(splits=["test"], domains=[domain])
            sets[f"domain:{domain}"] = planner.features(setting, domain, rows)
    corruptions = shift.corruptions if setting.backbone else []
    for corruption, strength in product(corruptions, shift.strengths):
        name = f"{corruption}-{strength}"
        view = View("corrupted", corruption=corruption, strength=strength)
        sets[name] = planner.features(setting, name, test, view)
    for name in shift.test_on.get(dataset.name, []) if other_datasets else []:
        with suppress(UnavailableError):  # the planner lists it as not run
            target = planner.dataset(name)
            if bool(target.width) != bool(dataset.width):
                raise InputError(
                    f"shift.test_on: one of {dataset.name} and {name} holds images and the other "
                    "features. Pair datasets of one kind."
                )
            target = plan_unlearnt(target, dataset, planner.jobs)
            sets[name] = planner.features(setting, "test", RowSelection(splits=["test"]), of=target)
    return sets


def plan_given(planner: "FeaturePlanner", setting: "Setting") -> PlannedStudy:
    """The study of a user's own predictions, which trains nothing."""
    scored = scored_sets(planner, setting)
    val = StoredSet(eval_set="val", features=planner.split(setting, "val"))
    tests = [StoredSet(eval_set=name, features=file) for name, file in scored.items()]
    given = Trained(setting, [], planner.config.probing.seeds, 1, [], [val], tests)
    return plan_study(planner, describe(planner.config, setting, "probing", scored, [GIVEN]), given)


def plan_study(
    planner: "FeaturePlanner", study: StudyEntry, trained: Trained, selection: Output | None = None
) -> PlannedStudy:
    """Plan the predictions of a study's heads, their scores and their comparisons."""
    jobs, sets = planner.jobs, [*trained.val, *trained.tests]
    predicting = PredictStudy(heads=trained.heads, sets=sets, seeds=trained.seeds)
    predictions = jobs.add(study.id, predicting, trained.cost(stores_logits=True))
    plugins, their_code = scoring_plugins(planner.config)
    scoring = ScoreStudy(
        predictions=predictions, study=bare(study), settings=study.settings, plugins=plugins
    )
    files = {"results": jobs.add(study.id, scoring, trained.cost(), also_keyed=their_code)}
    files |= {"selection": selection} if selection else {}
    files["significance"] = plan_comparisons(jobs, study, files["results"], trained.cost())
    return PlannedStudy(study, files, trained, predictions)


def plan_comparisons(jobs: Jobs, study: StudyEntry, results: Output, cost: Cost) -> Output:
    stage = CompareStudy(results=results, study=bare(study), settings=study.settings)
    return jobs.add(study.id, stage, cost)


def scoring_plugins(config: Config) -> tuple[list[str], list[str]]:
    """The files of the users' calibrators and metrics in use, and the keys of their code."""
    known = find_methods(config.plugins)
    used = [*map(known.calibrators.get, config.analysis.calibrators), *known.metrics.values()]
    users = [each for each in used if each and each.user_file]
    return sorted({str(each.file) for each in users}), [method_key(each) for each in users]


def analysis_settings(config: Config, section: Training) -> AnalysisSettings:
    """All keys of `analysis` but the model's, so that those score nothing again."""
    keys = config.analysis.model_dump(exclude={*field_names(Policy), "rehearse"})
    return AnalysisSettings(**keys, select_on=section.select_on)


def bare(entry: StudyEntry) -> Study:
    """A study less what only its readers need, to keep keys narrow."""
    study = Study(**{name: getattr(entry, name) for name in field_names(Study)})
    return replace(study, methods={n: replace(m, summary="") for n, m in entry.methods.items()})


# How a study differs from its paper's recipe. Only a study with no deviation reproduces it.

_PRESETS = {"probing": "probing_paper", "prompting": "calshift_paper"}
# These pick which of the paper's rows run, and leave each row as it is.
_ROW_CHOICES = {
    "probing": {"settings", "methods", "grids", "folds"},
    "prompting": {"settings", "protocols", "methods", "grids", "shots", "classes"},
}


@cache
def _paper(track: str) -> Config:
    from frozencal.config.loading import defaults, overlay, preset  # the stages' env lacks YAML

    return Config.model_validate(overlay(defaults(), preset(_PRESETS[track])))


def _deviations(
    config: Config, setting: "Setting", track: str, datasets: list[str], methods: Sequence[Method]
) -> list[str]:
    """`datasets` are all on which the study trains or is scored."""
    paper = _paper(track)
    ours, theirs = getattr(config, track).model_dump(), getattr(paper, track).model_dump()
    changed = [key for key in ours if key not in _ROW_CHOICES[track] and ours[key] != theirs[key]]
    if track == "probing":
        if not set(theirs["methods"]) <= set(ours["methods"]):
            changed.append("methods")
        if any(ours["grids"].get(name) != theirs["grids"].get(name) for name in theirs["methods"]):
            changed.append("grids")
    elif all(each.role == "untrained" for each in methods):  # the recipe is never used
        changed = []
    changed = [f"{track}.{key}" for key in changed]
    changed += [key for key in ("precision", "tf32") if getattr(config, key) != getattr(paper, key)]
    changed += [
        f"analysis.{key}"
        for key in ("bins", "alpha")
        if getattr(config.analysis, key) != getattr(paper.analysis, key)
    ]
    found = [f"not the paper's {', '.join(changed)}"] if changed else []

    whereabouts = {"path", "files", "manual"}
    published = {
        name: each.model_dump(exclude=whereabouts) for name, each in paper.datasets.items()
    }
    found += [
        f"{name} is not a catalogue dataset as published"
        for name in datasets
        if config.datasets[name].model_dump(exclude=whereabouts) != published.get(name)
    ]
    ours_backbone = setting.backbone
    if ours_backbone and ours_backbone.train:  # the papers' own CNNs are unpublished anyway
        ours_backbone = ours_backbone.model_copy(update={"checkpoint": None})
    if ours_backbone is None or ours_backbone != paper.backbones.get(setting.backbone_name):
        found.append(f"{setting.backbone_name} is not a built-in backbone as published")
    return found
