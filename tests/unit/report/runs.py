"""Small simulated runs, put through the stages that publish them."""

import html
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest

from frozencal.analysis.studies import GIVEN, write_experiment
from frozencal.heads import Run
from frozencal.model.rules import Policy
from frozencal.report.page import render_page
from frozencal.spreadsheets import read_csv
from frozencal.workflow.publishing import FromTables, WriteTables
from tests import simulated

IN_ONE_WORKER = pytest.mark.xdist_group("report")  # so that each run is simulated once
AWKWARD = "<b>50%_a&b$"
ANALYSIS = replace(simulated.SETTINGS, resamples=50, calibrators=["ts"])
LENIENT = Policy(target_error=0.2)


class HarderTest(simulated.Simulation):
    """Its test images are harder than its validation images, so a promise is broken."""

    def _block(self, study, runs, eval_set, subset):
        drawn_as = "noise-4" if eval_set == "test" else eval_set
        return replace(super()._block(study, runs, drawn_as, subset), eval_set=eval_set)


class HardSketches(simulated.Simulation):
    """Every tenth test image is a sketch, and a third of those look like another class."""

    def _block(self, study, runs, eval_set, subset):
        block = super()._block(study, runs, eval_set, subset)
        labels = block.examples.labels.copy()
        if eval_set == "test":
            labels[::30] = (labels[::30] + 1) % len(self.classes)
        return replace(block, examples=replace(block.examples, labels=labels))


class Listings(simulated.Simulation):
    """Each case has two images."""

    def _block(self, study, runs, eval_set, subset):
        block = super()._block(study, runs, eval_set, subset)
        groups = np.arange(len(block.examples.ids)) % (len(block.examples.ids) // 2)
        cases = [f"case{group}" for group in groups]
        return replace(block, examples=replace(block.examples, groups=groups, cases=cases))


def domains_of(rows):
    return {str(row): "photo" if row % 10 else AWKWARD for row in range(rows)}


def given(folder):
    """A study of a user's own predictions."""
    study = simulated.make_study(folder, "mine", "predictions")
    methods = {"given": GIVEN, "ts": study.methods["ts"]}
    files = {kind: path for kind, path in study.files.items() if kind != "selection"}
    study = replace(study, methods=methods, files=files)
    simulation = simulated.Simulation(list("abc"), 300, 300, [0])
    simulation._write_predictions(study, [Run(method="given", seed=0)], ())
    simulated.analyse(study, ANALYSIS)
    return study


@dataclass
class Published:
    folder: Path

    def __post_init__(self):
        experiment, tables = self.folder / "experiment.json", self.folder / "tables"
        self.contents = FromTables(experiment=experiment, tables=tables).contents()
        self.lines = (self.folder / "tables/summary.txt").read_text().splitlines()
        self.terminal = " ".join(" ".join(self.lines).split())

    def csv(self, name):
        return read_csv(self.folder / f"tables/{name}.csv")

    def page(self, figures=(), **changes):
        if figures or changes:
            return render_page(replace(self.contents, **changes), figures)
        return self._plain_page

    @cached_property
    def _plain_page(self):
        return render_page(self.contents, [])


def words(page, section=None):
    """The text of a page, or of one section."""
    start, end = (f'<section id="{section}">', "</section>") if section else ("<main>", "</main>")
    body = re.sub(r"</?(a|b|strong|code|small|wbr)\b[^>]*>", "", page.split(start)[1].split(end)[0])
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def publish(folder, studies, **facts):
    """Write the tables of studies that are already analysed."""
    experiment = simulated.simulate_experiment(folder, settings=0)
    experiment = replace(experiment, studies=studies, settings=ANALYSIS, note="")
    write_experiment(folder / "experiment.json", replace(experiment, **facts))
    WriteTables(experiment=folder / "experiment.json").run(folder / "tables")
    return Published(folder)


def probes(
    folder,
    dataset="pets",
    backbone="resnet50",
    *,
    classes=("cat", "dog", "fox"),
    methods=("ce", "bcalerr"),
    seeds=(1, 2),
    shifted=(),
    rows=300,
    policy=LENIENT,
    simulation=simulated.Simulation,
    known=None,
    domains=None,
    analysis=ANALYSIS,
    **fields,
):
    """`known` replaces the built-in methods' titles and roles."""
    fields |= {"methods": known} if known else {}
    study = simulated.make_study(folder, dataset, backbone, **fields)
    simulation(list(classes), rows, rows, list(seeds)).probes(study, methods, shifted)
    simulated.analyse(study, analysis, policy, domains)
    return study


def prompts(folder, protocol, dataset=AWKWARD, policy=LENIENT, **fields):
    study = simulated.make_study(folder, dataset, "tiny", protocol, miniature=True, **fields)
    shots = (1, 4) if protocol == "few_shot" else (4,)
    simulated.Simulation(list("abcd"), 120, 120, [1, 2]).prompts(study, shots)
    simulated.analyse(study, ANALYSIS, policy)
    return study
