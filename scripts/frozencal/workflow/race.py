"""A dataset's backbones race: on samples for the right to be trained, and then for the model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from frozencal.analysis.predictions import read_predictions
from frozencal.analysis.results import read_results
from frozencal.analysis.studies import Study
from frozencal.backbones.extraction import ImageSet, SetEncoder, Shards
from frozencal.backbones.views import View
from frozencal.data.manifest import RowSelection
from frozencal.features import FeatureSet, unit_parts
from frozencal.files import Record
from frozencal.model.choosing import choose_candidate, held_out_losses
from frozencal.model.race import blend_losses, run_race, runners_up, sample_sizes
from frozencal.workflow.analysis import PlannedStudy, bare
from frozencal.workflow.costs import MAX_THREADS, MB, TORCH_MB, image_flops, network
from frozencal.workflow.features import FeaturePlanner, Setting, library_versions
from frozencal.workflow.jobs import Cost, Stage, Unkeyed
from frozencal.workflow.lost import why_lost, write_losers


@dataclass(frozen=True, kw_only=True)
class Entrant:
    backbone: str
    weights: str
    options: Record
    shards: Shards
    normalize: bool


@dataclass(frozen=True, kw_only=True)
class RaceBackbones(Stage):
    """Encode growing samples into the shards, until one backbone is left or the sizes run out."""

    writes = "results/cache/races/{job}.json"

    manifest: str
    entrants: Sequence[Entrant]
    sizes: Sequence[int]
    variant: str
    device: Unkeyed[str] = "auto"
    memory_mb: Unkeyed[float] = 2000
    threads: Unkeyed[int] = 1

    def run(self, output: str) -> None:
        entrants = {each.backbone: each for each in self.entrants}
        encoders = {
            name: SetEncoder(each.weights, each.options, each.shards, self.device, self.threads)
            for name, each in entrants.items()
        }

        def sample_of(backbone: str, size: int) -> FeatureSet:
            selection = RowSelection(splits=["train", "val"], at_most=size)
            rows = ImageSet(self.manifest, selection, View()).read()
            cached = encoders[backbone].extraction(rows, View()).fill()
            values = np.concatenate(list(cached.pieces()))
            if entrants[backbone].normalize:
                values = unit_parts(values, cached.final_width)
            whole = FeatureSet(values, cached.final_width, rows.examples())
            return replace(whole, values=whole.variant(self.variant))

        losses_of = partial(blend_losses, device=self.device, memory_mb=self.memory_mb)
        write_losers(output, run_race(list(entrants), self.sizes, sample_of, losses_of))


@dataclass(frozen=True, kw_only=True)
class Rival:
    study: Study
    predictions: str
    results: str


@dataclass(frozen=True, kw_only=True)
class PickWinner(Stage):
    """Of the backbones that were trained, keep the one whose model would be recommended."""

    writes = "results/cache/winners/{job}.json"
    reads_lost_inputs = True

    rivals: Sequence[Rival]
    alpha: float

    def run(self, output: str) -> None:
        losers, trained = {}, []
        for rival in self.rivals:
            study = rival.study
            if why := why_lost(rival.results):
                losers[study.backbone] = why
            elif (scored := read_results(rival.results)).candidates:
                blocks, _ = read_predictions(rival.predictions)
                best = choose_candidate(study, scored, blocks, self.alpha)[0].candidate
                trained.append((study.backbone, held_out_losses(study, scored, blocks)[best]))
        write_losers(output, losers | runners_up(trained))


# Planning


def enter_race(planner: FeaturePlanner, setting: Setting) -> Setting:
    """Have the setting's images wait for the race, if it has rivals and enough images for one."""
    config, dataset, field = planner.config, setting.dataset, _field_of(planner, setting)
    sizes = sample_sizes(dataset.sizes["train"] + dataset.sizes["val"], dataset.classes)
    if not (field and sizes):
        return setting
    entrants = [
        Entrant(
            backbone=each.backbone_name,
            weights=each.weights,
            options=each.options,
            shards=each.shards,
            normalize=each.normalize,
        )
        for each in field
        if each.weights
    ]
    stage = RaceBackbones(
        manifest=dataset.manifest,
        entrants=entrants,
        sizes=sizes,
        variant=max(config.probing.variants),
        device=config.device,
        memory_mb=config.memory_mb,
    )
    versions = [library_versions(each.backbone) for each in field if each.backbone]
    cost = _racing_cost(field, sizes, config.memory_mb)
    return replace(setting, race=planner.jobs.add(dataset.name, stage, cost, also_keyed=versions))


def enter_final(
    planner: FeaturePlanner, planned: PlannedStudy, studies: Sequence[PlannedStudy]
) -> PlannedStudy:
    """Have the images that only its model needs wait until it has beaten its rival `studies`."""
    trained = planned.trained
    if not (trained and planned.study.track == "probing"):
        return planned
    labels = [each.label for each in _field_of(planner, trained.setting)]
    rivals = [
        Rival(study=bare(each.study), predictions=each.predictions, results=each.files["results"])
        for each in studies
        if each.study.track == "probing" and each.trained and each.predictions
        if each.trained.setting.label in labels
    ]
    if not rivals:
        return planned
    stage = PickWinner(rivals=rivals, alpha=planner.config.analysis.alpha)
    final = planner.jobs.add(planned.study.dataset, stage, trained.cost())
    return replace(planned, trained=replace(trained, setting=replace(trained.setting, race=final)))


def _field_of(planner: FeaturePlanner, setting: Setting) -> list[Setting]:
    """The settings of its race, itself among them. Empty if it runs in none."""
    config, prefix = planner.config, f"{setting.dataset.name}/"
    labels = [each for each in config.probing.settings if config.race and each.startswith(prefix)]
    # A CNN that was trained on the sample's images would be flattered by them.
    field = [
        each
        for each in map(planner.setting, sorted(labels))
        if each.backbone and each.family != "same_domain_cnn"
    ]
    return field if len(field) > 1 and setting.label in [each.label for each in field] else []


def _racing_cost(field: Sequence[Setting], sizes: Sequence[int], budget_mb: int) -> Cost:
    """The arithmetic of the first round. Any further images are counted where all are encoded."""
    backbones = [each.backbone for each in field if each.backbone]
    features_mb = sizes[-1] * sum(each.width("2L") for each in field) * 4 / MB
    networks_mb = sum(4 * network(each).megabytes for each in backbones)
    return Cost(
        flops=sizes[0] * sum(map(image_flops, backbones)),
        seconds=len(field) * (3 + sizes[-1] * field[0].dataset.classes / 50_000),
        memory_mb=2 * TORCH_MB + networks_mb + 2 * features_mb + min(budget_mb, 10 * features_mb),
        threads=MAX_THREADS,
    )
