"""Which settings race, and what a plan says of it."""

import re

import pytest

from frozencal.config.loading import load_config
from frozencal.files import Fingerprints
from frozencal.findings import Finding
from frozencal.workflow.experiment import plan_experiment
from frozencal.workflow.lost import write_losers
from frozencal.workflow.targets import Machine, overview

BOTH = ["stl10/dinov2_s14", "stl10/resnet50"]


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def planned(settings, **given):
        probing = {"settings": settings, "methods": ["lda"]}
        config = load_config({"race": True, "probing": probing, **given})
        return plan_experiment(config, Fingerprints(tmp_path / "prints"))

    return planned


def of_rule(experiment, rule):
    return [job for job in experiment.plan().jobs if job.rule == rule]


def test_only_a_datasets_pretrained_probing_backbones_race(plan):
    settings = [*BOTH, "stl10/clip_b16", "stl10/resnet110", "cifar10/resnet50"]
    experiment = plan(settings, prompting={"settings": ["stl10/clip_b16"]})

    [race] = of_rule(experiment, "race_backbones")
    waiting = {
        each.study.id
        for each in experiment.studies
        if race in experiment.jobs.upstream_of(each.files.values())
    }
    assert waiting == {*BOTH, "stl10/clip_b16"}


def test_a_setting_that_is_a_target_runs_alone(plan):
    jobs = plan(BOTH).part("stl10/resnet50").plan().jobs
    assert not {"race_backbones", "pick_winner"} & {job.rule for job in jobs}
    assert [job.label for job in jobs if job.rule == "store_weights"] == ["resnet50"]


def test_a_plan_prices_one_backbone_and_says_which(plan):
    def encoding_minutes(experiment):
        told = overview(experiment.plan(), Machine(2, 1e11, gpu_flops=1e11))
        return int(re.search(r"encode_part .* (\d+) min", told)[1]), told

    raced = plan(BOTH)
    minutes, told = encoding_minutes(raced)
    assert minutes == encoding_minutes(plan(BOTH[:1]))[0]
    assert "the slowest, dinov2_s14, wins" in told

    for job in [*of_rule(raced, "race_backbones"), *of_rule(raced, "pick_winner")]:
        write_losers(job.output, {"": Finding("lost_on_sample", backbone="dinov2_s14")})
    fewer, told = encoding_minutes(raced)
    assert minutes > fewer == encoding_minutes(plan(BOTH[1:]))[0]
    assert "assume" not in told
