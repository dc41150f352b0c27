"""The papers' presets: their size, and a run of each to the end on miniature data."""

import math

import pytest

from frozencal.config.loading import overlay, preset
from tests.unit.backbones.tiny import write_tiny_checkpoint, write_tiny_clip
from tests.unit.data.miniatures import write_copy
from tests.workflow.harness import TINY_CLIP, TINY_CNN, Project


def test_the_probing_preset_has_the_papers_cells_and_runs(tmp_path):
    project = Project(tmp_path, preset("probing_paper"))

    rules = project.dry_run().rules

    assert (rules["probe_cell"], rules["select_probes"], rules["train_cnn"]) == (1500, 15, 4)
    cells = [j for j in project.plan().jobs if j.rule == "probe_cell"]
    assert sum(math.prod(map(len, job.arguments["grid"].values())) for job in cells) == 124_200


def test_a_target_runs_one_table_or_one_setting_alone(tmp_path):
    project = Project(tmp_path, preset("probing_paper"))

    table, setting = project.dry_run("table3"), project.dry_run("stl10/clip_b16")

    assert (table.rules["probe_cell"], setting.rules["probe_cell"]) == (400, 100)
    assert table.labels("write_report") == ["probing_paper.table3"]
    assert setting.labels("download_dataset") == ["stl10"]


def test_the_calshift_preset_goes_on_without_gated_data_and_grows_with_it(tmp_path):
    project = Project(tmp_path, preset("calshift_paper"))
    per_study = 4 * 3 + 1  # methods x seeds, and zero-shot
    sweeps = 4 * 2 * 4 * 3  # datasets x penalties x lambdas besides 0.4 x seeds

    without = project.dry_run()

    assert without.rules["prompt_cell"] == (10 + 4 + 4 + 6) * per_study + sweeps
    assert "Not run: imagenet." in without.text
    assert "Not run: vlcs." in without.text
    for name in ("imagenet", "vlcs"):
        write_copy(name, tmp_path / "data")
    few_shot = 4 * 4 * 3  # shots besides 16 x methods x seeds
    expected = (11 + 18 + 2) * per_study + sweeps + few_shot
    assert project.dry_run().rules["prompt_cell"] == expected


def test_plan_tells_the_cost_before_anything_is_downloaded(tmp_path):
    project = Project(tmp_path, preset("calshift_paper"))

    text = project.run("plan").text

    for expected in ("Downloads:", "sun397", "prompt_cell", "GFLOP/s", "by hand", "vlcs:"):
        assert expected in text
    assert not (tmp_path / "data").exists()


def made(project):
    return {*project.contents("tables"), *project.contents("figures")}


@pytest.mark.xdist_group("probing_paper")
def test_the_probing_preset_runs_to_the_end_when_shrunk(tmp_path):
    for name in ("cifar10", "stl10", "ham10000"):
        write_copy(name, tmp_path / "data")
    write_tiny_clip(tmp_path / "clip")
    write_tiny_checkpoint(tmp_path / "tiny.safetensors")
    shrunk = {
        "skip": ["cifar100"],
        "backbones": {
            "clip_b16": TINY_CLIP,
            "resnet50": TINY_CNN | {"family": "transfer_cnn"},
            "resnet110": {"model": "resnet8", "train": {"epochs": 15, "batch_size": 16}},
        },
        "probing": {
            "settings": [
                *("stl10/clip_b16", "cifar10/resnet110"),
                *("ham10000/resnet50", "cifar100/resnet110"),
            ],
            "variants": ["2L"],
            "methods": ["ce", "bcalerr", "v2"],
            "seeds": [42],
            "learning_rates": [0.03, 0.1],
        },
        "analysis": {"resamples": 100},
    }
    project = Project(tmp_path, overlay(preset("probing_paper"), shrunk))

    project.run()

    tables = [f"probing_table{number}" for number in (1, 2, 3)] + ["reproduction", "claims"]
    assert {f"{name}.{kind}" for name in tables for kind in ("csv", "tex")} <= made(project)
    assert {"probing_figure1.png", "probing_figure1.pdf"} <= made(project)
    assert set(project.table("probing")["dataset"]) == {"cifar10", "stl10", "ham10000"}
    assert set(project.table("claims")["verdict"]) <= {"not run", ""}


@pytest.mark.xdist_group("calshift_paper")
def test_the_calshift_preset_runs_to_the_end_when_shrunk(tmp_path):
    for name in ("imagenet", "imagenet_a", "dtd", "pacs"):
        write_copy(name, tmp_path / "data")
    write_tiny_clip(tmp_path / "clip")
    shrunk = {
        "skip": ["imagenet_v2", "imagenet_sketch", "imagenet_r"],
        "backbones": {"clip_b16": TINY_CLIP},
        "datasets": {"pacs": {"domains": ["cartoon", "photo"]}},
        "prompting": {
            "seeds": [1],
            "epochs": 2,
            "validation_shots": "all",
            "protocols": {
                "few_shot": {"shots": [1, 16], "methods": ["zero_shot", "coop", "coop_fim"]},
                "base_to_new": {"settings": ["dtd/clip_b16"]},
                "leave_one_domain_out": {"settings": ["pacs/clip_b16"], "methods": ["coop"]},
                "shift": {"settings": ["imagenet/clip_b16"], "methods": ["coop"]},
                "lambda_sweep": {"settings": ["dtd/clip_b16"], "lambda1": [0.4, 1], "lambda2": 0.4},
            },
        },
        "analysis": {"resamples": 100, "calibrators": ["ts"]},
    }
    project = Project(tmp_path, overlay(preset("calshift_paper"), shrunk))

    project.run()

    assert {f"calshift_table{number}.tex" for number in range(1, 8)} <= made(project)
    for curve in ("shot", "lambda"):
        assert any(curve in name and name.endswith(".pdf") for name in made(project))
    scores = project.table("prompting")
    assert set(scores["held_out"]) == {"", "cartoon", "photo"}
    assert set(scores["eval_set"]) == {"test", "imagenet_a"}
    assert set(scores["classes"]) == {"all", "base", "new"}
    assert set(project.table("claims")["verdict"]) <= {"not run", ""}


def test_plan_prices_one_part_and_runs_none_of_it(tmp_path):
    outcome = Project(tmp_path, preset("calshift_paper")).run("plan", "eurosat/clip_b16")

    assert "Plan for calshift_paper.eurosat-clip_b16" in outcome.text
    assert "sun397" not in outcome.text
    assert set(outcome.rules) <= {"plan"}
